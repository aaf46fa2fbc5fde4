"""A program that exports a timm model to ONNX, and lists its parameters beside that file.

It is a process of its own, so that PyTorch's threads, memory and CUDA libraries stay out of a job.
"""

from __future__ import annotations

import argparse
import json
import warnings
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("output", type=Path)
    parser.add_argument("--side", type=int, required=True)
    parser.add_argument("--classes", type=int, help="0 gives the features")
    parser.add_argument("--training", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    import timm
    import torch

    head = {} if options.classes is None else {"num_classes": options.classes}
    model = timm.create_model(f"local-dir:{options.folder}", pretrained=True, **head)
    torch.onnx.export(
        model.train(options.training),
        (torch.zeros(2, 3, options.side, options.side),),
        options.output,
        input_names=["pixel_values"],
        output_names=["pre_logits" if options.classes == 0 else "logits"],
        dynamo=False,
        do_constant_folding=False,
        training=torch.onnx.TrainingMode.PRESERVE,
    )
    names = [name for name, _ in model.named_parameters()]
    options.output.with_suffix(".json").write_text(json.dumps(names))


if __name__ == "__main__":
    main()
