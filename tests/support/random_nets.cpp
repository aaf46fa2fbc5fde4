#include "support/random_nets.h"

#include <fmt/format.h>

#include <random>
#include <sstream>

namespace lockstep::test {
namespace {

// A piece of a net is one to three layers from the blob X to the blob Y. L is a label below 2 for
// each sample, and T a blob of the piece's own.
// clang-format off
const std::vector<std::string> kPieces{
    "AbsVal X>Y", "BNLL X>Y", "ELU X>Y", "ReLU X>Y", "ReLU6 X>Y", "PReLU X>Y", "Sigmoid X>Y",
    "Swish X>Y", "TanH X>Y", "Dropout X>Y", "Softmax X>Y", "MVN X>Y mvn_param { across_channels: true eps: 0.1 }",
    "Exp X>T exp_param { scale: 0.2 } | Log T>Y log_param { shift: 1 }",
    "Sigmoid X>T | Power T>Y power_param { power: 1.5 }",
    "Clip X>Y clip_param { min: -1 max: 1 }",
    "Threshold X>T | Eltwise X,T>U | Where T,U,X>Y",
    "Sigmoid X>T | Eltwise X,T>Y eltwise_param { operation: PROD }",
    "TanH X>T | Eltwise X,T>Y eltwise_param { operation: STOCHASTIC_SUM coeff: [0.7, 1] }",
    "Sigmoid X>T | Normalize T>Y",
    "LRN X>Y", "LRN X>Y lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }",
    "BatchNorm X>T batch_norm_param { eps: 0.01 } | Scale T>Y scale_param { bias_term: true }",
    "BN X>Y bn_param { eps: 0.01 slope_filler { value: 1 } }",
    "SyncBN X>Y bn_param { eps: 0.01 slope_filler { value: 1 } }",
    "Bias X>Y",
    "Convolution X>Y convolution_param { num_output: 8 kernel_size: 3 pad: 1 FILLER }",
    "ConvolutionDepthwise X>Y convolution_param { kernel_size: 3 pad: 2 dilation: 2 FILLER }",
    "Deconvolution X>T convolution_param { num_output: 4 kernel_size: 2 FILLER } | Crop T,X>Y",
    "Im2col X>T convolution_param { kernel_size: 2 pad: 1 } | Convolution T>Y convolution_param { num_output: 6 kernel_size: 2 FILLER }",
    "Pooling X>Y pooling_param { kernel_size: 3 pad: 1 stride: 2 }",
    "Pooling X>Y pooling_param { pool: AVE kernel_size: 3 pad: 1 }",
    "Sigmoid X>T | Pooling T>Y pooling_param { pool: STOCHASTIC kernel_size: 3 pad: 1 }",
    "Pooling X>T pooling_param { pool: AVE global_pooling: true } | Axpy T,X,X>Y",
    "Interp X>Y interp_param { height: 5 width: 6 }",
    "Permute X>Y permute_param { order: [0, 1, 3, 2] }",
    "Split X>T,U | Concat T,U>V concat_param { axis: 2 } | Slice V>Y,W slice_param { axis: 2 }",
    "Tile X>T tile_param { axis: 3 tiles: 2 } | Crop T,X>Y",
    "SPP X>T spp_param { pyramid_height: 1 pool: AVE } | Axpy T,X,X>Y",
    "Flatten X>T | InnerProduct T>U inner_product_param { num_output: 32 FILLER } | Reshape U>Y reshape_param { shape { dim: [0, 2, -1, 4] } }",
    "Reduction X>T reduction_param { axis: 2 operation: MEAN } | Bias X,T>Y bias_param { axis: 0 }",
    "BatchReduction X>T batch_reduction_param { reduction_param { axis: 3 operation: TOPK } } | Bias X,T>Y bias_param { axis: 0 }",
    "ArgMax X>T argmax_param { axis: 1 out_max_val: true } | Concat X,T>U | Crop U,X>Y crop_param { axis: 1 offset: [1, 0, 0] }",
    "Embed L>T embed_param { input_dim: 2 num_output: 1 FILLER } | Reduction T>U reduction_param { axis: 1 } | Bias X,U>Y bias_param { axis: 0 }",
    "Parameter >T parameter_param { shape {} } | Bias X,T>Y",
    "Gather X>T | BN T>U bn_param { eps: 0.01 slope_filler { value: 1 } } | Scatter U>Y",
    "Gather X>T | Dropout T>U | Scatter U>Y",
    "Dropout X>T dropout_param { per_sample: true } | Eltwise X,T>Y",
    "Split X>Y,T | Silence T>",
    "RMSNorm X>Y rms_norm_param { eps: 0.1 }",
    "InnerProduct X>T inner_product_param { axis: 2 num_output: 8 FILLER } | RotaryTable T>U rotary_param { frequency: [1, 0.3] } | Rotate T,U>V | Reshape V>Y reshape_param { shape { dim: [0, 0, 2, -1] } }",
    "GELU X>Y", "LayerNorm X>Y layer_norm_param { axis: 2 eps: 0.1 }",
    "Softmax X>T softmax_param { axis: 3 } | MatMul T,X>Y matmul_param { transpose_right: true }",
    "Flatten X>T flatten_param { axis: 2 } | Attention T,T,T>U attention_param { num_heads: 1 causal: true } | Reshape U>Y reshape_param { shape { dim: [0, 0, 1, -1] } }",
    "Flatten X>T flatten_param { axis: 2 } | PositionEmbed T>U position_embed_param { num_positions: 40 class_token: true } | Reshape U>Y reshape_param { shape { dim: [0, 0, 1, -1] } }",
    "Convolution X>T convolution_param { num_output: 8 kernel_size: 1 FILLER } | BN T>U bn_param { frozen: true slope_filler { value: 0.5 } } | ReLU U>Y",
    "Sigmoid X>T | Normalize T>Y norm_param { across_spatial: false channel_shared: false }",
    "DepthwiseConvolution X>Y convolution_param { kernel_size: 3 pad: 1 FILLER }",
    "Upsample X>T upsample_param { scale: 2 } | Crop T,X>Y",
    "Convolution X>T convolution_param { num_output: 6 kernel_size: 1 FILLER } | ShuffleChannel T>Y shuffle_channel_param { group: 2 }",
};

#define SCORES "InnerProduct X>T inner_product_param { num_output: 2 FILLER } | "
const std::vector<std::string> kEndings{
    SCORES "SoftmaxWithLoss T,L>Y loss_param { ignore_label: 1 } | Accuracy T,L>U",
    SCORES "SoftmaxWithLoss T,L>Y loss_param { normalization: NONE } | MeanIoU T,L>U",
    SCORES "SoftmaxWithLoss T,L>Y loss_param { class_weight: [0.1, 0.3] label_smoothing: 0.1 }",
    SCORES "Threshold T>U | SigmoidCrossEntropyLoss T,U>Y loss_param { pos_weight: [2, 0.5] } | F1Score T,U>V",
    "Flatten X>T flatten_param { axis: 2 } | Reduction T>U reduction_param { axis: 2 operation: SUMSQ } | PoolTokens T,U>V | SoftmaxWithLoss V,L>Y",
    SCORES "HingeLoss T,L>Y hinge_loss_param { norm: L2 }",
    SCORES "Softmax T>U | MultinomialLogisticLoss U,L>Y",
    SCORES "Parameter >U parameter_param { shape { dim: [2, 2] } } blobs { shape { dim: [2, 2] } data: [1, 0.5, 0, 2] } | InfogainLoss T,L,U>Y",
    SCORES "TanH T>U | ContrastiveLoss T,U,L>Y",
    SCORES "TanH T>U | SmoothL1Loss T,U>Y",
    SCORES "Threshold T>U | SigmoidCrossEntropyLoss T,U>Y",
    "TanH X>T | EuclideanLoss X,T>Y",
    "Flatten X>T flatten_param { axis: 2 } | SelectToken T>U | SoftmaxWithLoss U,L>Y",
    "Reduction X>Y loss_weight: 1 reduction_param { operation: MEAN }",
    "Gather X,L>T,U | InnerProduct T>V inner_product_param { num_output: 2 FILLER } | SoftmaxWithLoss V,U>Y",
};
// clang-format on

class NetWriter : public RandomNet {
 public:
  int layers = 1;

  static int size_of(const std::string& piece) {
    return 1 + static_cast<int>(std::ranges::count(piece, '|'));
  }

  void add(const std::string& piece) {
    std::istringstream parts(piece);
    for (std::string part; std::getline(parts, part, '|');) {
      std::istringstream words(part);
      std::string type;
      std::string wiring;
      std::string fields;
      std::getline(words >> type >> wiring, fields);
      if (const auto at = fields.find("FILLER"); at != std::string::npos) {
        fields.replace(at, 6, "weight_filler { type: 'xavier' }");
      }
      const char* side = "bottom";
      for (const char blob : wiring) {
        if (blob == '>') side = "top";
        if (std::isalpha(blob) != 0) fields += fmt::format(" {}: '{}'", side, name_of(blob));
      }
      text += fmt::format("\nlayer {{ name: 'layer{}' type: '{}' {} }}", layers++, type, fields);
      types.insert(type);
    }
    ++pieces_;
  }

 private:
  std::string name_of(char blob) const {
    if (blob == 'L') return "L";
    return blob == 'Y' ? fmt::format("X{}", pieces_ + 1) : fmt::format("{}{}", blob, pieces_);
  }

  int pieces_ = 0;
};

}  // namespace

// Net i has piece i, after a convolution whose gradient passes through all the rest.
RandomNet random_net(int seed) {
  constexpr int kMostLayers = 9;
  std::mt19937 random(seed);
  const std::string& ending = kEndings[seed % kEndings.size()];
  NetWriter net;
  net.add("Convolution X>Y convolution_param { num_output: 5 kernel_size: 1 FILLER }");
  std::size_t piece = seed % kPieces.size();
  do {
    net.add(kPieces[piece]);
    piece = random() % kPieces.size();
  } while (net.layers + NetWriter::size_of(kPieces[piece]) + NetWriter::size_of(ending) <=
           kMostLayers);
  net.add(ending);
  return {net.text, net.types};
}

RandomNet net_of_pieces(const std::vector<std::string>& pieces) {
  NetWriter net;
  for (const std::string& piece : pieces) net.add(piece);
  return {net.text, net.types};
}

Tensors loss_and_gradients(const std::string& text, Context context, int seed, NetSetup setup,
                           Precision precision) {
  setup.net.key = {static_cast<std::uint64_t>(seed)};
  setup.net.global_batch = setup.net.global_batch.value_or(13);
  TestNet test(parse_net(text), std::move(context), setup, precision);
  Tensors results = test.backward();
  for (const Blob& output : test.net.info().forward().outputs) {
    if (!output.is_partial() && !output.metric) results.erase(output.name);
  }
  results["the loss"] = Tensor({}, test.loss);
  return results;
}

}  // namespace lockstep::test
