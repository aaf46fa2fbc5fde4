"""Prints the prototxt that trains a GPT-2 checkpoint on the samples of tokenize_text.py."""

from __future__ import annotations

import argparse
import sys

import lockstep
from lockstep import models
from lockstep.models.network import net_text
from lockstep.proto import caffe_pb2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("list", help="names HDF5 files that have input_ids and next_ids")
    parser.add_argument("--dropout", type=float, required=True, help="in place of the model's own")
    options = parser.parse_args()
    try:
        net = models.load(options.model).language_model(dropout=options.dropout).net
    except lockstep.Error as error:
        sys.exit(f"error: {error}")
    text = caffe_pb2.LayerParameter(
        name="text",
        type="HDF5Data",
        top=["input_ids", "next_ids"],
        hdf5_data_param={"source": options.list, "batch_size": 8, "shuffle": True},
    )
    net.layer[0].CopyFrom(text)
    net.layer.add(
        name="loss",
        type="SoftmaxWithLoss",
        bottom=["logits", "next_ids"],
        top=["loss"],
        softmax_param={"axis": 2},
    )
    print(net_text(net), end="")


if __name__ == "__main__":
    main()
