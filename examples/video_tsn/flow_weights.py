"""Writes the weights of timm's ResNet-50 for ten channels of flow.

Each channel of the first layer starts from the mean of the colour filters.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import lockstep
from lockstep import models
from safetensors.numpy import save_file

CHANNELS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    options = parser.parse_args()
    if options.output.exists():
        sys.exit(f"error: {options.output} exists. Remove it, or choose another name.")
    try:
        checkpoint = models.load(options.model).checkpoint
        checkpoint.shape("conv1.weight")
        tensors = checkpoint.tensors()
    except lockstep.Error as error:
        sys.exit(f"error: {error}")
    tensors["conv1.weight"] = tensors["conv1.weight"].mean(1, keepdims=True).repeat(CHANNELS, 1)
    save_file(tensors, options.output)


if __name__ == "__main__":
    main()
