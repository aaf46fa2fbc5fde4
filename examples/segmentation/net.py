"""Prints the prototxt of PSPNet's pyramid pooling on a dilated ResNet-50.

A crop of 521 gives a map of 66, which the four grids divide evenly. It also holds the whole of any
VOC image, so a test counts every pixel.
"""

from __future__ import annotations

import argparse

from lockstep.models.net_writer import NetWriter
from lockstep.models.network import net_text
from lockstep.models.resnet import RESNET50

MAP_SIDE, GRIDS = 66, (1, 2, 3, 6)
DATA = """
layer {
  name: "train_data" type: "SegData" top: "data" top: "label" include { phase: TRAIN }
  seg_data_param { source: "examples/segmentation/data/train.txt" batch_size: 1 shuffle: true }
  transform_param {
    scale_ratios: [0.5, 2] crop_size: 521 mirror: true
    rgb: true mean_value: [123.675, 116.28, 103.53] std_value: [58.395, 57.12, 57.375]
  }
}
layer {
  name: "test_data" type: "SegData" top: "data" top: "label" include { phase: TEST }
  seg_data_param { source: "examples/segmentation/data/val.txt" batch_size: 1 }
  transform_param {
    crop_size: 521
    rgb: true mean_value: [123.675, 116.28, 103.53] std_value: [58.395, 57.12, 57.375]
  }
}
"""
HEAD = """
layer {
  name: "classifier" type: "Convolution" bottom: "head_relu.dropout" top: "coarse_scores"
  param { lr_mult: 10 } param { lr_mult: 10 decay_mult: 0 }
  convolution_param { num_output: %d kernel_size: 1 weight_filler { type: "gaussian" std: 0.01 } }
}
layer {
  name: "zoom" type: "Interp" bottom: "coarse_scores" top: "scores"
  interp_param { zoom_factor: 8 }
}
layer {
  name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss"
  loss_param { ignore_label: 255 }
}
layer {
  name: "iou" type: "MeanIoU" bottom: "scores" bottom: "label" top: "mean_iou" top: "class_iou"
  accuracy_param { ignore_label: 255 } include { phase: TEST }
}
"""


def new_unit(writer: NetWriter, name: str, x: str, kernel: int) -> str:
    """A convolution that learns at ten times the backbone's rate, its norm and a ReLU."""
    x = writer.convolution(name, x, 512, kernel_size=[kernel], pad=[kernel // 2])
    writer.net.layer[-1].param[0].lr_mult = 10
    x = writer.add(f"{name}_norm", "SyncBN", x, bn_param={"slope_filler": {"value": 1}})
    return writer.add(f"{name}_relu", "ReLU", x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=21, help="how many the data set has")
    classes = parser.parse_args().classes
    writer = NetWriter("PyramidPooling", filler={"type": "msra"})
    writer.add_text(DATA)
    features = RESNET50.dilated().write(writer, "data")
    levels = [features]
    for cells in GRIDS:
        window = {"pool": "AVE", "kernel_size": [MAP_SIDE // cells], "stride": [MAP_SIDE // cells]}
        x = writer.add(f"grid{cells}", "Pooling", features, pooling_param=window)
        x = new_unit(writer, f"grid{cells}_conv", x, 1)
        levels.append(writer.add(f"grid{cells}_zoom", "Interp", x, features))
    writer.dropout(new_unit(writer, "head", writer.add("pyramid", "Concat", *levels), 3), 0.1)
    writer.add_text(HEAD % classes)
    print(net_text(writer.net), end="")


if __name__ == "__main__":
    main()
