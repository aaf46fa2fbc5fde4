"""`export` and `import`, which convert between Caffe's files, ONNX and safetensors."""

from __future__ import annotations

import argparse
import re
import warnings

import lockstep
from lockstep._core import export_safetensors
from lockstep.commands.flags import AddCommand, names


def named_shape(text: str) -> tuple[str, list[int]]:
    name, _, shape = text.rpartition("=")
    if not name or not re.fullmatch(r" *[1-9][0-9]*( *[xX,] *[1-9][0-9]*)* *", shape):
        raise argparse.ArgumentTypeError(f'"{text}" is not a name and a shape, as data=1x3x224x224')
    return name.strip(), [int(extent) for extent in re.split("[xX,]", shape)]


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def size(text: str) -> list[int]:
    return [int(side) for side in text.lower().split("x")]


def add_import_flags(parser: argparse.ArgumentParser) -> None:
    for flag, example in (("--mean", ".485,.456,.406"), ("--std", ".229,.224,.225")):
        purpose = f"what the model was trained with, for RGB pixels from 0 to 1: {example}"
        parser.add_argument(flag, type=numbers, metavar="R,G,B", help=purpose)
    parser.add_argument(
        "--resize",
        type=size,
        metavar="SIZE",
        help="the images' shorter side, such as 256, or their height and width, as in 224x224",
    )
    for flag, purpose in (
        ("--frozen", "weights that stay fixed in training, such as 'backbone.*'"),
        ("--learned", "weights that are trained, though they look fixed or --frozen names them"),
    ):
        parser.add_argument(flag, type=names, action="extend", metavar="A,B", help=purpose)


def add_commands(command: AddCommand) -> None:
    export = command("export", "Writes a net as ONNX, or only its weights as safetensors.")
    export.add_argument(
        "--model",
        required=True,
        metavar="FILE",
        help="a deploy or training prototxt; data layers become inputs, and losses are left out",
    )
    export.add_argument(
        "--weights", metavar="FILE", help="a .caffemodel, .caffemodel.h5 or .safetensors file"
    )
    export.add_argument(
        "--output", required=True, metavar="FILE", help="the .onnx or .safetensors file to write"
    )

    import_ = command("import", "Writes an ONNX model as a prototxt and weights that can train.")
    import_.add_argument("--model", required=True, metavar="FILE", help="the .onnx file")
    import_.add_argument(
        "--output", required=True, metavar="NAME", help="writes NAME.prototxt and NAME.caffemodel"
    )

    add_import_flags(import_)
    export.set_defaults(run=run_export)
    import_.set_defaults(run=convert_onnx)

    for each in (export, import_):
        each.add_argument(
            "--input_shape",
            type=named_shape,
            action="append",
            default=[],
            metavar="NAME=SHAPE",
            help="an input's shape, as data=1x3x224x224; can be given for each input",
        )
        each.add_argument(
            "--blobs",
            type=names,
            metavar="A,B",
            help="the outputs, in place of the model's own; what they do not need is left out",
        )


def export_weights(options: argparse.Namespace) -> None:
    if not options.weights:
        raise lockstep.Error(f"{options.output} would hold only weights. Name them with --weights.")
    if options.input_shape or options.blobs:
        raise lockstep.Error("--input_shape and --blobs are only for ONNX. Leave them out.")
    if unused := export_safetensors(options.model, options.weights, options.output):
        warnings.warn(f"left out what no layer of the net uses: {', '.join(unused)}", stacklevel=1)
    print(f"Wrote {options.output}")


def convert_onnx(options: argparse.Namespace) -> None:
    # Imported here, so that nothing else needs the onnx package.
    from lockstep.onnx import export_model, import_model

    choices = {"input_shapes": dict(options.input_shape), "outputs": options.blobs}
    if options.command == "export":
        export_model(options.model, options.weights, options.output, **choices)
        print(f"Wrote {options.output}")
    else:
        for name in ("mean", "std", "resize", "frozen", "learned"):
            choices[name] = getattr(options, name)
        print("Wrote {} and {}".format(*import_model(options.model, options.output, **choices)))


def run_export(options: argparse.Namespace) -> None:
    (export_weights if options.output.lower().endswith(".safetensors") else convert_onnx)(options)
