"""Prints the prototxt of ResNet-50 v1.5, which strides in its 3x3 convolutions."""

from __future__ import annotations

import argparse

from lockstep.models.net_writer import NetWriter
from lockstep.models.network import net_text
from lockstep.models.resnet import RESNET50

DATA = """
layer {
  name: "train_data" type: "ImageData" top: "data" top: "label" include { phase: TRAIN }
  image_data_param { source: "examples/imagenet/data/train" batch_size: 32 }
  transform_param {
    crop_size: 224 random_resized_crop {} mirror: true
    rgb: true mean_value: [123.675, 116.28, 103.53] std_value: [58.395, 57.12, 57.375]
  }
}
layer {
  name: "test_data" type: "ImageData" top: "data" top: "label" include { phase: TEST }
  image_data_param { source: "examples/imagenet/data/val" batch_size: 50 }
  transform_param {
    resize_shorter: 256 crop_size: 224
    rgb: true mean_value: [123.675, 116.28, 103.53] std_value: [58.395, 57.12, 57.375]
  }
}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=1000, help="how many the data set has")
    classes = parser.parse_args().classes
    writer = NetWriter("ResNet-50", filler={"type": "msra"})
    writer.add_text(DATA)
    pooled = writer.global_average(RESNET50.write(writer, "data"), "features")
    product = {"num_output": classes, "weight_filler": {"type": "gaussian", "std": 0.01}}
    writer.add("fc", "InnerProduct", pooled, top="scores", inner_product_param=product)
    writer.add("loss", "SoftmaxWithLoss", "scores", "label")
    in_tests = [{"phase": "TEST"}]
    writer.add("accuracy", "Accuracy", "scores", "label", include=in_tests)
    writer.add("top5", "Accuracy", "scores", "label", include=in_tests, accuracy_param={"top_k": 5})
    print(net_text(writer.net), end="")


if __name__ == "__main__":
    main()
