"""Export to ONNX and import from it. Needs the package `onnx`."""

from lockstep.onnx.exporting import export_model
from lockstep.onnx.importing import import_model

__all__ = ["export_model", "import_model"]
