// What the error says about layer types and fields that Lockstep lacks.
#include "core/error.h"
#include "formats/caffe/forks.h"
#include "proto/solver.pb.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

std::string refusal_of_net(const std::string& text) {
  try {
    const TestNet test(text, "cpu");
  } catch (const Error& error) {
    return error.what();
  }
  return "it was accepted";
}

// Expects a message of so many lines, with these fragments, that offers no false remedy.
void expect_only_causes(const std::string& text, int lines,
                        const std::vector<std::string>& fragments) {
  const std::string message = refusal_of_net(text);
  BOOST_TEST_CONTEXT(message) {
    expect_mentions(message, fragments);
    BOOST_TEST(std::ranges::count(message, '\n') + 1 == lines);
    for (const char* remedy : {"Did you mean", "Choose from", "Remove"})
      BOOST_TEST(message.find(remedy) == std::string::npos);
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(unknown_names)

BOOST_AUTO_TEST_CASE(a_missing_type_is_named_with_its_fork_wherever_the_parser_trips) {
  for (const std::string layer :
       {"layer { name: 'b' type: 'PriorBox' }",
        "layer { name: 'b' type: 'PriorBox' prior_box_param { min_size: 4 variance: [0.1, 0.2] } }",
        "layer { prior_box_param { type: 'ReLU' name: '}' }\n name: 'b' # }\n type: 'PriorBox' }",
        "layer: < name: 'b' type: 'PriorBox' transform_param { resize_param {} mirrr: true } >",
        "layer: [{ type: 'ReLU' }, { name: 'b' type: 'PriorBox' prior_box_param {} }]",
        "layers { name: 'b' type: 'PriorBox' }"}) {
    expect_only_causes("\n" + layer, 1, {"net.prototxt:2: layer \"b\" (PriorBox)", "SSD"});
  }
}

BOOST_AUTO_TEST_CASE(one_error_lists_each_missing_type_once) {
  expect_only_causes(R"(layer { type: 'Mish' }
      layer { type: 'PSROIPooling' psroi_pooling_param {} }
      layer { type: 'PSROIPooling' psroi_pooling_param {} }
      layer { type: 'CenterLoss' center_loss_param {} })",
                     3, {":1: layer \"\" (Mish)", "YOLO", ":2:", "R-FCN", ":4:", "caffe-face"});
}

BOOST_AUTO_TEST_CASE(the_old_form_names_its_missing_types_too) {
  expect_only_causes(R"(layers { type: RELU }
      layers { convolution_param { kernel_depth: 3 } type: CONVOLUTION3D }
      layers { type: DENSE_CRF })",
                     2, {":2: layer \"\" (CONVOLUTION3D)", "C3D", ":3:", "DeepLab"});
  expect_only_causes("layers { type: SHUFFLE_CHANNEL shuffle_channel_param {} }", 1,
                     {"with `layer`", "\"ShuffleChannel\""});
  expect_only_causes("layers { type: 'ReLU' }", 1, {"as RELU"});
}

BOOST_AUTO_TEST_CASE(a_type_of_no_known_fork_is_still_the_cause) {
  for (const std::string type :
       {"Sum", "SELU", "RReLU", "CReLU", "Polar", "DeformableDeconvolution"}) {
    for (const std::string settings : {"", "polar_param { radius: 2 }"}) {
      expect_only_causes(fmt::format("layer {{ {} type: '{}' }}", settings, type), 1,
                         {"(" + type + "): there is no such layer type"});
    }
  }
}

BOOST_AUTO_TEST_CASE(a_forks_field_in_a_known_block_is_named_with_its_fork) {
  expect_only_causes("layer { type: 'BN' bn_param { scale_filler {} } }", 1,
                     {"\"scale_filler\"", "SegNet"});
  expect_only_causes("layer { type: 'Power' prior_box_param {} }", 1, {"prior_box_param", "SSD"});
  expect_only_causes("layers { type: CONVOLUTION convolution_param { hole: 2 } }", 1,
                     {"\"hole\"", "DeepLab"});
  expect_only_causes("layer { type: 'Pooling' pooling_param { engine: MKL2017\n} }", 1,
                     {":1:", "\"MKL2017\"", "Intel"});
  proto::SolverParameter solver;
  expect_error(
      [&] {
        parse_prototxt(
            "eval_type: 'detection'\nnet_param { layer { type: 'Reorg' reorg_param {} } }",
            "solver", solver);
      },
      {"solver:1:", "\"eval_type\". It is a setting of SSD", "solver:2:", "(Reorg)", "YOLO"});
}

BOOST_AUTO_TEST_CASE(a_typo_still_gets_its_suggestion) {
  const std::map<std::string, std::string> typos{
      {"layer { type: 'Convoluton' }", "Convolution"},
      {"layer { type: 'relu' }", "ReLU"},
      {"layer { type: 'Rleu' }", "ReLU"},
      {"layer { type: 'Poling' poling_param {} }", "Pooling"},
      {"layers { type: INNER_PRODUT }", "INNER_PRODUCT"},
      {"layer { type: 'Pooling' poling_param {} }", "pooling_param"},
      {"layer { type: 'Pooling' pool_param {} }", "pooling_param"},
      {"layer { type: 'Reorg' strid: 2 } layer { type: 'ReLU' botom: 'x' }", "bottom"}};
  for (const auto& [text, meant] : typos)
    expect_mentions(refusal_of_net(text), {"Did you mean \"" + meant + "\"?"});
  expect_mentions(refusal_of_net("layer { type: 'ReLU' polar_param {} }"), {"Remove it"});
}

BOOST_AUTO_TEST_CASE(bad_syntax_in_a_missing_layer_is_still_reported) {
  expect_mentions(refusal_of_net("layer { type: 'Reorg'\nname: 3 }"), {":2:", "Check the text"});
}

BOOST_AUTO_TEST_CASE(no_built_in_type_is_listed_as_missing) {
  for (const std::string& type : built_in_types()) BOOST_TEST(!fork_of_type(type), type);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
