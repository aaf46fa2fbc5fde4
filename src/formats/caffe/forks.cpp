#include "formats/caffe/forks.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "core/text.h"

namespace lockstep::inline formats {
namespace {

using Words = std::vector<std::string_view>;

struct Fork {
  std::string_view name;
  Words types;
  // Only those that may stand outside the layers of `types`. A block's name lacks its "Parameter".
  Words fields;
  Words values;
};

// Forks copy from one another, so each name is listed under the one that it is best known from.
const std::vector<Fork>& known_forks() {
  // clang-format off
  static const std::vector<Fork> kForks{
      {"BVLC Caffe", {"Filter"}},
      {"SSD (weiliu89/caffe)",
       {"AnnotatedData", "DetectionEvaluate", "DetectionOutput", "MultiBoxLoss", "PriorBox"},
       {"Solver.ap_version", "Solver.eval_type", "Solver.plateau_winsize", "Solver.show_per_class_result",
        "Transformation.crop_h", "Transformation.crop_w", "Transformation.distort_param",
        "Transformation.emit_constraint", "Transformation.expand_param", "Transformation.noise_param",
        "Transformation.resize_param", "VideoData.skip_frames", "VideoData.video_file", "VideoData.video_type"}},
      {"the forks of Faster R-CNN (rbgirshick/py-faster-rcnn)",
       {"AnchorTarget", "FrcnnAnchorTarget", "FrcnnProposal", "FrcnnProposalTarget", "FrcnnRoiData",
        "Proposal", "ProposalTarget", "ROIAlign", "RPN"}},
      {"R-FCN (daijifeng001/caffe-rfcn)",
       {"BoxAnnotatorOHEM", "PSROIPooling", "SmoothL1LossOHEM", "SoftmaxWithLossOHEM"}},
      {"the ports of Deformable ConvNets (unsky/Deformable-ConvNets-caffe)",
       {"DeformableConvolution", "DeformablePSROIPooling"}},
      {"the ports of YOLO (eric612/MobileNet-YOLO and others)",
       {"Mish", "Region", "RegionLoss", "Reorg", "Yolo", "YoloDetectionOutput", "YoloSeg", "Yolov3",
        "Yolov3DetectionOutput"}},
      {"SegNet (alexgkendall/caffe-segnet)",
       {"DenseImageData"},
       {"BN.bn_mode", "BN.scale_filler", "BN.shift_filler", "Dropout.sample_weights_test",
        "Loss.class_weighting", "Loss.weight_by_label_freqs", "Upsample.pad_out_h", "Upsample.pad_out_w"}},
      {"DeconvNet (HyeonwooNoh/caffe)", {"Unpooling"}},
      {"DeepLab (aquariusjay/deeplab-public-ver2)",
       {"DenseCRF", "DomainTransform", "ImageSegData", "MatRead", "MatWrite", "SegAccuracy"},
       {"Convolution.hole", "ImageData.ignore_label", "ImageData.label_type", "Transformation.scale_factors"}},
      {"CRF-RNN (torrvision/crfasrnn)", {"MultiStageMeanfield"}},
      {"C3D (facebook/C3D)",
       {"Convolution3D", "Deconvolution3D", "NdConvolution", "NdPooling", "Pooling3D", "VolumeData"},
       {"Convolution.kernel_depth", "Convolution.temporal_pad", "Convolution.temporal_stride",
        "ImageData.new_length", "ImageData.show_data", "ImageData.use_image", "Pooling.kernel_depth",
        "Pooling.temporal_stride"}},
      {"FlowNet (lmb-freiburg/flownet2)",
       {"ChannelNorm", "Correlation", "DataAugmentation", "Downsample", "FlowAugmentation", "FlowWarp",
        "L1Loss", "Resample"}},
      {"OpenPose (CMU-Perceptual-Computing-Lab/caffe_train)", {"CPMData", "ImResize", "Nms"}},
      {"the fork of center loss (ydwen/caffe-face)", {"CenterLoss"}},
      {"SphereFace (wy1iu/sphereface)", {"MarginInnerProduct"}},
      {"L-Softmax (wy1iu/LargeMargin_Softmax_Loss)", {"LargeMarginInnerProduct"}},
      {"NormFace and AM-Softmax (happynear/caffe-windows)",
       {"Flip", "InnerDistance", "LabelSpecificAdd", "LabelSpecificMargin"},
       {"InnerProduct.normalize", "Layer.normalize_param"}},
      {"the ports of focal loss (chuanqi305/FocalLoss and others)", {"FocalLoss", "MultiBoxFocalLoss"}},
      {"the ports of Baidu's CTC (xmfbit/warpctc-caffe and others)",
       {"ContinuationIndicator", "CTCLoss", "WarpCTCLoss"}},
      {"the fork of spatial transformers (daerduoCarey/SpatialTransformerLayer)", {"SpatialTransformer"}},
      {"NVCaffe (NVIDIA/caffe)",
       {"DetectNetTransformation"},
       {"Convolution.conv_algos_override", "Layer.cudnn_math_override", "Solver.larc_turbo",
        "Solver.max_momentum", "Solver.momentum_policy", "Solver.momentum_power", "Solver.per_parameter_reduce",
        "Transformation.horizontal_stretch_lower", "Transformation.horizontal_stretch_upper",
        "Transformation.img_rand_resize_lower", "Transformation.img_rand_resize_upper",
        "Transformation.use_gpu_transform", "Transformation.vertical_stretch_lower",
        "Transformation.vertical_stretch_upper"}},
      {"Intel Caffe (intel/caffe)",
       {"MnActivation", "SpatialDropout"},
       {"Layer.engine", "Layer.mn_grad_compress_param", "Layer.multinode", "Layer.quantization_param",
        "Layer.split_param", "Net.engine", "Solver.disabled_update", "Solver.engine", "Solver.local_gw_ratio",
        "Solver.local_lr_auto", "Solver.warmup_start_lr", "Transformation.random_aspect_ratio_param",
        "Transformation.random_resize_param"},
       {"MKL2017", "MKLDNN"}},
      {"Huawei Ascend's dialect of Caffe", {}, {"Upsample.stride_h", "Upsample.stride_w"}},
  };
  // clang-format on
  return kForks;
}

std::optional<std::string_view> fork_with(Words Fork::*list, const auto& is_wanted) {
  for (const Fork& fork : known_forks()) {
    if (std::ranges::any_of(fork.*list, is_wanted)) return fork.name;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string_view> fork_of_type(std::string_view type) {
  return fork_with(&Fork::types, [&](std::string_view own) { return is_same_type(own, type); });
}

std::optional<std::string_view> fork_of_field(std::string_view block, std::string_view field) {
  if (block.starts_with("V1")) block.remove_prefix(2);
  if (block == "LayerParameter" && field.ends_with("_param")) {
    if (const auto fork = fork_of_type(field.substr(0, field.rfind('_')))) return fork;
  }
  const std::string path = fmt::format("{}.{}", block.substr(0, block.rfind("Parameter")), field);
  return fork_with(&Fork::fields, [&](std::string_view own) { return own == path; });
}

std::optional<std::string_view> fork_of_value(std::string_view value) {
  return fork_with(&Fork::values, [&](std::string_view own) { return own == value; });
}

bool is_same_type(std::string_view a, std::string_view b) {
  const auto bare = [](std::string_view type) {
    std::string letters = lower_case(std::string(type));
    std::erase(letters, '_');
    return letters;
  };
  return bare(a) == bare(b);
}

}  // namespace lockstep::inline formats
