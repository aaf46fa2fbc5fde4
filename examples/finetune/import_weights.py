"""Turns timm's or torchvision's ResNet-50, as a .safetensors file, into a .caffemodel.

Its layers have the names that the examples give them.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

try:
    import numpy as np
    from safetensors import SafetensorError
    from safetensors.numpy import load_file
except ImportError as missing:
    sys.exit(f"error: {missing}. Run: pip install numpy safetensors")

STAGE_BLOCKS = (3, 4, 6, 3)
# BatchNorm stores sums and their weight, which settles at 1 / (1 - moving_average_fraction).
STATISTICS_WEIGHT = 10

Tensors = dict[str, np.ndarray]


def read_tensors(path: Path) -> Tensors:
    if not path.is_file():
        raise ValueError(f"there is no file {path}. Name the model.safetensors itself.")
    try:
        return {name: tensor.astype(np.float32) for name, tensor in load_file(path).items()}
    except SafetensorError as error:
        raise ValueError(f"{path} is not a .safetensors file, or is cut short.") from error
    except TypeError as error:
        raise ValueError(f"{path} has numbers that NumPy lacks. Save it as F32.") from error


def convolutions(tensors: Tensors) -> Iterator[tuple[str, str]]:
    """Yields the names of each convolution and its batch norm, in the examples' order."""
    yield "conv1", "bn1"
    for stage, blocks in enumerate(STAGE_BLOCKS, 1):
        if f"layer{stage}.{blocks}.conv1.weight" in tensors:
            raise ValueError("this net is deeper than ResNet-50.")
        for block in range(blocks):
            prefix = f"layer{stage}.{block}"
            yield from ((f"{prefix}.conv{i}", f"{prefix}.bn{i}") for i in (1, 2, 3))
            if block == 0:
                yield f"{prefix}.downsample.0", f"{prefix}.downsample.1"


def layers(tensors: Tensors, channels: int | None) -> Iterator[tuple[str, list[np.ndarray]]]:
    for number, (convolution, norm) in enumerate(convolutions(tensors), 1):
        filters = tensors[f"{convolution}.weight"]
        if number == 1 and channels:
            filters = filters.mean(axis=1, keepdims=True).repeat(channels, axis=1)
        statistics = [tensors[f"{norm}.running_{name}"] for name in ("mean", "var")]
        yield f"conv{number}", [filters]
        yield f"bn{number}", [STATISTICS_WEIGHT * blob for blob in (*statistics, np.ones(1, "f"))]
        yield f"scale{number}", [tensors[f"{norm}.weight"], tensors[f"{norm}.bias"]]
    if "fc.weight" in tensors:
        yield "fc", [tensors["fc.weight"], tensors["fc.bias"]]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, data: bytes) -> bytes:
    """Encodes a length-delimited field of Protobuf. The numbers are those of proto/."""
    return varint(number << 3 | 2) + varint(len(data)) + data


def layer_message(name: str, blobs: list[np.ndarray]) -> bytes:
    message = field(1, name.encode())
    for blob in blobs:
        dimensions = field(1, b"".join(map(varint, blob.shape)))
        message += field(7, field(7, dimensions) + field(5, blob.tobytes()))
    return field(100, message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("safetensors", type=Path)
    parser.add_argument("caffemodel", type=Path)
    parser.add_argument("--channels", type=int, help="of an input that is not RGB, such as flow")
    options = parser.parse_args()
    if options.channels is not None and not 1 <= options.channels <= 4096:
        parser.error("--channels must be from 1 to 4096")
    if options.caffemodel.exists():
        sys.exit(f"error: {options.caffemodel} exists. Remove it, or choose another name.")
    try:
        tensors = read_tensors(options.safetensors)
        model = b"".join(layer_message(*layer) for layer in layers(tensors, options.channels))
        partial = Path(f"{options.caffemodel}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(model)
        partial.rename(options.caffemodel)
    except KeyError as error:
        sys.exit(
            f"error: {options.safetensors} has no {error}. Take timm's or torchvision's ResNet-50."
        )
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {options.caffemodel}")


if __name__ == "__main__":
    main()
