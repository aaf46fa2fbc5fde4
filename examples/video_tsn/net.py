"""Prints the prototxt of a temporal segment net on ResNet-50.

From each third of a clip, it sees one frame or five fields of flow.
"""

from __future__ import annotations

import argparse
from string import Template

from lockstep.models.net_writer import NetWriter
from lockstep.models.network import net_text
from lockstep.models.resnet import RESNET50

MODALITIES = {
    "rgb": {
        "frames": "modality: RGB new_length: 1",
        "channels": 3,
        "scale_ratios": [1, 0.875, 0.75, 0.66],
        "pixels": "rgb: true mean_value: [123.675, 116.28, 103.53] "
        "std_value: [58.395, 57.12, 57.375]",
        "dropout": 0.8,
    },
    "flow": {
        "frames": "modality: FLOW new_length: 5",
        "channels": 10,
        "scale_ratios": [1, 0.875, 0.75],
        "pixels": "is_flow: true mean_value: 128 std_value: 58",
        "dropout": 0.7,
    },
}
DATA = Template("""
layer {
  name: "train_data" type: "VideoData" top: "data" top: "label" include { phase: TRAIN }
  video_data_param {
    source: "$clips/train.txt" root_folder: "$clips"
    $frames num_segments: 3 batch_size: 8 shuffle: true
  }
  transform_param {
    crop_size: 224 multi_scale: true scale_ratios: $scale_ratios
    fix_crop: true more_fix_crop: true mirror: true $pixels
  }
}
layer {
  name: "test_data" type: "VideoData" top: "data" top: "label" include { phase: TEST }
  video_data_param {
    source: "$clips/test.txt" root_folder: "$clips" $frames num_segments: 3 batch_size: 8
  }
  transform_param { crop_size: 224 $pixels }
}
layer {
  name: "segments" type: "Reshape" bottom: "data" top: "segments"
  reshape_param { shape { dim: [-1, $channels, 0, 0] } }
}
""")
HEAD = Template("""
layer {
  name: "dropout" type: "Dropout" bottom: "features" top: "features"
  dropout_param { dropout_ratio: $dropout }
}
layer {
  name: "action_fc" type: "InnerProduct" bottom: "features" top: "segment_scores"
  param { lr_mult: 5 } param { lr_mult: 10 decay_mult: 0 }
  inner_product_param { num_output: $classes weight_filler { type: "gaussian" std: 0.001 } }
}
layer {
  name: "by_clip" type: "Reshape" bottom: "segment_scores" top: "by_clip"
  reshape_param { shape { dim: [-1, 3] } num_axes: 1 }
}
layer {
  name: "consensus" type: "BatchReduction" bottom: "by_clip" top: "scores"
  batch_reduction_param { reduction_param { operation: MEAN axis: 1 } }
}
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
layer {
  name: "accuracy" type: "Accuracy" bottom: "scores" bottom: "label" top: "accuracy"
  include { phase: TEST }
}
""")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modality", choices=MODALITIES)
    parser.add_argument("--classes", type=int, default=101, help="how many the data set has")
    options = parser.parse_args()
    settings = MODALITIES[options.modality]
    writer = NetWriter(f"TSN-{options.modality.upper()}", filler={"type": "msra"})
    writer.add_text(DATA.substitute(settings, clips="examples/video_tsn/data/ucf101"))
    writer.global_average(RESNET50.write(writer, "segments"), "features")
    writer.add_text(HEAD.substitute(settings, classes=options.classes))
    print(net_text(writer.net), end="")


if __name__ == "__main__":
    main()
