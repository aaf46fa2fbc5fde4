// With a global batch, a net gives the result of one rank or is refused.
#include "ranks/groups.h"
#include "support/expect.h"
#include "support/random_nets.h"

namespace lockstep::test {
namespace {

// Its layers are "layer1" and "layer2", and its top is samples x 3 x 4.
const std::string kTokens =
    "InnerProduct X>T inner_product_param { num_output: 12 FILLER } | "
    "Reshape T>Y reshape_param { shape { dim: [0, 3, 4] } }";
const std::string kSquaredSum =
    "TanH X>T | Reduction T>Y loss_weight: 1 reduction_param { operation: SUMSQ }";

// clang-format off
#define SWAP "permute_param { order: [1, 0] }"
// From tokens to 1 or 0 for each, in the first two axes.
#define MARKS "Reduction X>A reduction_param { axis: 2 } | Threshold A>M | "
#define RECURRENT "recurrent_param { num_output: 4 FILLER }"

struct MixingCase {
  std::string piece;
  int culprit;  // Its place in the piece.
  std::string reason;
};

const std::vector<MixingCase> kMixingCases{
    {"Slice X>T,U slice_param { axis: 0 } | Eltwise T,U>Y", 0, "picks samples"},
    {"Slice X>Y,U slice_param { axis: 0 slice_point: 1 } | Silence U>", 0, "picks samples"},
    {"Slice X>Y,U slice_param { axis: 0 slice_point: 5 } | Silence U>", 0, "picks samples"},
    {"Parameter >T parameter_param { shape { dim: [1, 3, 4] } } | Crop X,T>Y crop_param { axis: 0 }", 1, "picks samples"},
    {"Softmax X>Y softmax_param { axis: 0 }", 0, "combines"},
    {"Permute X>T " SWAP " | Softmax T>Y", 1, "combines"},
    {"Permute X>T " SWAP " | Attention T,T,T>Y attention_param { num_heads: 2 }", 1, "combines"},
    {"Permute X>T permute_param { order: [1, 2, 0] } | Pooling T>Y pooling_param { kernel_size: 2 }", 1, "combines"},
    {"BatchReduction X>Y batch_reduction_param { reduction_param { axis: 0 operation: MEAN } }", 0, "combines"},
    {"ArgMax X>Y argmax_param { axis: 0 out_max_val: true }", 0, "by its place"},
    {"Flatten X>T | MatMul T,T>Y matmul_param { transpose_right: true }", 1, "combines"},
    {"Flatten X>T | MatMul T,T>Y matmul_param { transpose_left: true }", 1, "combines"},
    {"Reduction X>T reduction_param { axis: 1 } | Threshold T>U | BatchReindex X,U>Y", 2, "combines"},
    {MARKS "LSTM X,M>Y " RECURRENT, 2, "picks samples"},
    {MARKS "RNN X,M>Y " RECURRENT, 2, "picks samples"},
    {"Reshape X>T reshape_param { shape { dim: [-1, 24] } } | Softmax T>Y", 0, "joins neighbouring"},
    {"Reshape X>T reshape_param { shape { dim: [3, -1, 4] } } | Softmax T>Y softmax_param { axis: 0 }", 0, "joins neighbouring"},
    {"Reshape X>T reshape_param { shape { dim: [6, -1] } } | Softmax T>Y", 0, "does not follow"},
    {"Permute X>T " SWAP " | PositionEmbed T>Y position_embed_param { num_positions: 9 filler { type: 'gaussian' } }", 1, "by its place"},
    {"Concat X,X>T concat_param { axis: 0 } | Dropout T>Y", 1, "random numbers"},
    {"Permute X>T " SWAP " | TanH T>U | EuclideanLoss T,U>V | Split X>Y", 2, "divides by an axis"},
    {"Permute X>T " SWAP " | Flatten T>U flatten_param { axis: 0 } | Flatten X>V flatten_param { axis: 0 } | Eltwise U,V>Y", 3, "combines"},
    {"Reshape X>M reshape_param { shape { dim: [0, 1, 3, 4] } } | InnerProduct X>T inner_product_param { num_output: 5 FILLER } | Threshold T>U | "
     "ROIPooling M,U>Y roi_pooling_param { pooled_h: 1 pooled_w: 1 }", 3, "combines"},
};

const std::vector<std::string> kSeparatePieces{
    "Reshape X>T reshape_param { shape { dim: [-1, 4] } } | Dropout T>U | Softmax U>V | Reshape V>Y reshape_param { shape { dim: [-1, 12] } }",
    "Flatten X>T flatten_param { axis: 0 } | Dropout T>Y",
    "Permute X>T " SWAP " | Softmax T>U softmax_param { axis: 0 } | Permute U>V " SWAP " | Dropout V>Y",
    "Permute X>T " SWAP " | Reshape T>U reshape_param { shape { dim: [-1, 4] } } | InnerProduct U>V inner_product_param { num_output: 2 FILLER } | "
    "Reshape V>W reshape_param { shape { dim: [3, -1, 2] } } | Permute W>Y " SWAP,
    "TanH X>T | Concat X,T>U concat_param { axis: 0 } | BatchNorm U>V | Slice V>A,B slice_param { axis: 0 } | Eltwise A,B>Y eltwise_param { operation: PROD }",
    "Tile X>T tile_param { axis: 0 tiles: 2 } | Reshape T>U reshape_param { shape { dim: [2, -1, 12] } } | BatchReduction U>Y batch_reduction_param { reduction_param { axis: 0 } }",
    MARKS "Permute X>T " SWAP " | Permute M>N " SWAP " | LSTM T,N>U " RECURRENT " | Permute U>Y " SWAP,
    "Reduction X>T reduction_param { operation: MEAN } | Scale X,T>Y",
    "Gather X>T | Flatten T>U | Flatten X>V | MatMul V,U>Y matmul_param { transpose_right: true }",
    "Concat X,X>T concat_param { axis: 0 } | Gather T>U | Softmax U>Y",
    "Softmax X>T softmax_param { axis: 0 } | Silence T> | Split X>Y",
    MARKS "Gather X,M>T,N | LSTM T,N>U " RECURRENT " | Scatter U>Y",
};
// clang-format on

void expect_result_of_one_rank(const std::string& text, const std::string& device,
                               const NetSetup& setup) {
  BOOST_TEST_INFO_SCOPE(text);
  const Tensors alone = loss_and_gradients(text, make_context(device), 1, setup);
  on_ranks(3, [&](ProcessGroup& ranks) {
    for (const auto& [name, values] :
         loss_and_gradients(text, make_context(device, ranks), 1, setup))
      expect_close(values, alone.at(name), 1e-4, name);
  });
}

}  // namespace

BOOST_AUTO_TEST_SUITE(sample_mixing)

// On three ranks a part is two samples, and on two it is three, which some layers cannot take.
BOOST_AUTO_TEST_CASE(a_layer_that_mixes_samples_is_named) {
  for (const MixingCase& mixing : kMixingCases) {
    const std::string text = net_of_pieces({kTokens, mixing.piece, kSquaredSum}).text;
    BOOST_TEST_INFO_SCOPE(text);
    for (const int count : {2, 3}) {
      on_ranks(count, [&](ProcessGroup& ranks) {
        const auto make = [&](const NetSetup& setup) {
          return TestNet(parse_net(text), make_context("cpu", ranks), setup).loss;
        };
        expect_error([&] { make({.net = {.global_batch = 6, .sync_batch_norm = false}}); },
                     {fmt::format("\"layer{}\"", 3 + mixing.culprit), mixing.reason, "Gather"});
      });
    }
  }
}

BOOST_AUTO_TEST_CASE(one_sample_a_rank_hides_nothing) {
  const std::string text =
      net_of_pieces({kTokens, "Softmax X>Y softmax_param { axis: 0 }", kSquaredSum}).text;
  const Index ranks = world().size();
  expect_error(
      [&] {
        loss_and_gradients(text, make_context("cpu", world()), 1, {.net = {.global_batch = ranks}});
      },
      {"\"layer3\"", "Gather"});
}

BOOST_AUTO_TEST_CASE(only_a_global_batch_is_checked) {
  std::string text = net_of_pieces({kTokens, kMixingCases[0].piece, kSquaredSum}).text;
  text.replace(text.find("[1, 4"), 2, "[2");
  text.replace(text.find("[1]"), 2, "[2");
  BOOST_CHECK_NO_THROW(TestNet(parse_net(text), make_context("cpu", world())).backward());
}

BOOST_DATA_TEST_CASE(a_gather_is_the_remedy, available_devices(), device) {
  for (const MixingCase& mixing : kMixingCases) {
    expect_result_of_one_rank(
        net_of_pieces({kTokens, "Gather X>Y", mixing.piece, kSquaredSum}).text, device,
        {.net = {.global_batch = 6, .sync_batch_norm = false}});
  }
}

BOOST_DATA_TEST_CASE(nets_that_only_move_their_samples_are_taken, available_devices(), device) {
  for (const std::string& piece : kSeparatePieces) {
    expect_result_of_one_rank(net_of_pieces({kTokens, piece, kSquaredSum}).text, device,
                              {.net = {.global_batch = 4}});
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
