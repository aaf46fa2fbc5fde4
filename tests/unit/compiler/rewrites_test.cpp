#include "compiler/deploy_net.h"
#include "formats/caffe/layer_changes.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

using Names = std::vector<std::string>;

// Its data set does not exist, so a rewrite that opened it would fail.
constexpr const char* kTwoHeads = R"(
  layer { name: "data" type: "Data" top: ["data", "label"] data_param { source: "gone" batch_size: 2 } }
  layer { name: "body" type: "ReLU" bottom: "data" top: "body" }
  layer { name: "scores" type: "InnerProduct" bottom: "body" top: "scores" inner_product_param { num_output: 3 } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: ["scores", "label"] top: "loss" }
  layer { name: "accuracy" type: "Accuracy" bottom: ["scores", "label"] top: "accuracy" }
  layer { name: "code" type: "TanH" bottom: "body" top: "code" }
  layer { name: "penalty" type: "Reduction" bottom: "code" top: "penalty" loss_weight: 0.1 })";

Names layer_names_of(const NetDescription& net) {
  Names names;
  for (const LayerDescription& layer : net.layers) names.push_back(layer.config.name());
  return names;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(rewrites)

BOOST_AUTO_TEST_CASE(both_styles_of_deploy_net_agree_on_what_a_loss_is) {
  const NetDescription net = parse_net(kTwoHeads, proto::TEST);
  const DeployNet predicting = make_deploy_net(net, {}, DeployStyle::Probabilities);
  BOOST_TEST(predicting.outputs == (Names{"prob", "code"}));
  const DeployNet exporting = make_deploy_net(net, {}, DeployStyle::Predictions);
  BOOST_TEST(exporting.outputs == (Names{"scores", "code"}));
  for (const DeployNet* deploy : {&predicting, &exporting}) {
    BOOST_REQUIRE(deploy->inputs.size() == 1);
    BOOST_TEST(deploy->inputs[0].name == "data");
  }
  expect_error([&] { make_deploy_net(net, {"accuracy"}, DeployStyle::Probabilities); },
               {"\"accuracy\" is a loss or needs labels"});
}

BOOST_AUTO_TEST_CASE(a_deploy_net_drops_the_losses_and_data_layers_of_forks) {
  const NetDescription net = parse_net(R"(
    layer { name: "data" type: "DenseImageData" top: ["data", "label"] }
    layer { name: "scores" type: "ReLU" bottom: "data" top: "scores" }
    layer { name: "loss" type: "FocalLoss" bottom: ["scores", "label"] top: "loss" })");
  for (const DeployStyle style : {DeployStyle::Probabilities, DeployStyle::Predictions}) {
    const DeployNet deploy = make_deploy_net(net, {}, style);
    BOOST_TEST(layer_names_of(prune_layers(deploy.net, {"scores"})) == Names{"scores"});
    BOOST_TEST(deploy.outputs == Names{"scores"});
    BOOST_REQUIRE(deploy.inputs.size() == 1);
    BOOST_TEST(brings_samples(deploy.inputs[0].layer->config));
  }
}

BOOST_AUTO_TEST_CASE(inline_blobs_must_fit_before_there_is_memory_for_them) {
  const NetDescription net = parse_net(input("x", {1, 4}) + R"(
    layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" blobs { shape { dim: 2 } data: [1, 2] }
            inner_product_param { num_output: 3 bias_term: false } })");
  expect_error([&] { infer_shapes(net); }, {"\"fc\"", "its blob 0 is 2, but must be 3x4"});
}

BOOST_AUTO_TEST_CASE(a_pruned_net_with_inputs_has_shapes) {
  NetDescription net =
      make_deploy_net(parse_net(kTwoHeads), {"scores"}, DeployStyle::Predictions).net;
  net = prune_layers(std::move(net), {"scores"});
  BOOST_TEST(layer_names_of(net) == (Names{"body", "scores"}));
  const NetInfo info = infer_shapes(with_inputs(net, {{"data", {5, 2, 4, 4}}}));
  BOOST_TEST((info.forward().blobs.at("scores").value.shape() == Shape{5, 3}));
  BOOST_TEST((info.parameters.of_layer(2)[0].shape == Shape{3, 32}));
}

BOOST_AUTO_TEST_CASE(old_transform_fields_move_as_a_net_or_a_change_is_read) {
  const NetDescription net = parse_net(R"(layer { name: "data" type: "Data" top: "data"
      data_param { scale: 2 crop_size: 5 mirror: true } transform_param { crop_size: 7 } })");
  const proto::LayerParameter& layer = net.layers[0].config;
  BOOST_TEST(layer.data_param().ByteSizeLong() == 0);
  BOOST_TEST(layer.transform_param().scale() == 2);
  BOOST_TEST(layer.transform_param().crop_size() == 7);
  BOOST_TEST(layer.transform_param().mirror());
  const NetDescription changed = LayerChanges("data: data_param { scale: 3 }").applied_to(net);
  BOOST_TEST(changed.layers[0].config.transform_param().scale() == 3);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
