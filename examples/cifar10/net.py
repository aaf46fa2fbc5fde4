"""Prints the prototxt of ResNet-20, with projections where a shortcut changes shape."""

from __future__ import annotations

import argparse

from lockstep.models.net_writer import NetWriter
from lockstep.models.network import net_text
from lockstep.models.resnet import RESNET20

DATA = """
layer {
  name: "train_data" type: "ImageData" top: "data" top: "label" include { phase: TRAIN }
  image_data_param { source: "examples/cifar10/data/train.tar" batch_size: 128 }
  transform_param {
    pad: 4 crop_size: 32 mirror: true
    rgb: true mean_value: [125.3, 123.0, 113.9] std_value: [63.0, 62.1, 66.7]
  }
}
layer {
  name: "test_data" type: "ImageData" top: "data" top: "label" include { phase: TEST }
  image_data_param { source: "examples/cifar10/data/test.tar" batch_size: 100 }
  transform_param { rgb: true mean_value: [125.3, 123.0, 113.9] std_value: [63.0, 62.1, 66.7] }
}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=10, help="how many the data set has")
    classes = parser.parse_args().classes
    writer = NetWriter("ResNet-20", filler={"type": "msra"})
    writer.add_text(DATA)
    pooled = writer.global_average(RESNET20.write(writer, "data"), "features")
    product = {"num_output": classes, "weight_filler": {"type": "xavier"}}
    writer.add("fc", "InnerProduct", pooled, top="scores", inner_product_param=product)
    writer.add("loss", "SoftmaxWithLoss", "scores", "label")
    in_tests = [{"phase": "TEST"}]
    writer.add("accuracy", "Accuracy", "scores", "label", include=in_tests)
    print(net_text(writer.net), end="")


if __name__ == "__main__":
    main()
