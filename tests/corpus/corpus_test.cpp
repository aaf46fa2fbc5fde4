// Other people's solvers, nets and weights, unchanged.
#include "corpus/corpus.h"

#include <cmath>
#include <random>
#include <regex>

#include "compiler/step_metrics.h"
#include "compiler/summary.h"
#include "net/weights.h"
#include "solver/optimizer.h"
#include "solver/schedule.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

// Heavier deploy nets are only surveyed, unless the whole corpus is asked for.
constexpr double kQuickFlops = 1e10;

NetDescription net_in_phase(const std::string& path, proto::Phase phase,
                            const std::vector<std::string>& stages = {}) {
  proto::NetState state;
  for (const std::string& stage : stages) state.add_stage(stage);
  return select_layers(read_net(path), phase, state);
}

bool has_python_layer(const NetDescription& net) {
  return std::ranges::any_of(net.layers,
                             [](const auto& layer) { return layer.config.type() == "Python"; });
}

bool is_finite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.values, [](float value) { return std::isfinite(value); });
}

// It repeats, since drawing 10^8 numbers takes too long.
Tensor noise(const Shape& shape, float low, float high) {
  constexpr Index kPeriod = 4099;
  std::mt19937 random(shape.count());
  std::uniform_real_distribution<float> uniform(low, high);
  Tensor tensor(shape);
  float* values = tensor.values.data();
  std::generate_n(values, std::min(kPeriod, shape.count()), [&] { return uniform(random); });
  for (Index done = kPeriod; done < shape.count(); done += kPeriod) {
    std::copy_n(values, std::min(kPeriod, shape.count() - done), values + done);
  }
  return tensor;
}

// Most deploy nets have no fillers, and zeros would hide much. These keep the blobs' scale.
void make_up_weights(ParameterStore& parameters) {
  for (const auto& [key, layer] : parameters.layers()) {
    for (const ParameterUse& use : parameters.of_layer(layer)) {
      const Shape& shape = use.shape;
      if (shape.rank() < 2 || shape[0] == 1) {
        parameters.write(use, noise(shape, 0.5F, 1));
      } else {
        const float bound = std::sqrt(3 / static_cast<float>(shape.count(1)));
        parameters.write(use, noise(shape, -bound, bound));
      }
    }
  }
}

// They take seconds, and make_up_weights replaces what they draw.
void drop_weight_fillers(NetDescription& net) {
  for (LayerDescription& layer : net.layers) {
    proto::LayerParameter& config = layer.config;
    if (config.has_convolution_param()) config.mutable_convolution_param()->clear_weight_filler();
    if (config.has_inner_product_param())
      config.mutable_inner_product_param()->clear_weight_filler();
  }
}

// Nets written for OpenCV may leave the shapes of their inputs to the caller.
void give_missing_input_shapes(NetDescription& net) {
  for (LayerDescription& layer : net.layers) {
    if (layer.config.type() != "Input" || layer.config.input_param().shape_size() > 0) continue;
    proto::BlobShape& shape = *layer.config.mutable_input_param()->add_shape();
    for (const int extent : {1, 3, 8, 8}) shape.add_dim(extent);
  }
}

// Noise for images. Words, regions and labels stay 0.
Tensors made_up_inputs(const Net& net) {
  Tensors inputs;
  for (const auto& [name, value] : net.info().forward().inputs) {
    const bool is_image = value.shape().rank() >= 4 && value.shape().count(2) > 1;
    if (is_image) inputs[name] = noise(value.shape(), 0, 1);
  }
  return inputs;
}

double surveyed_flops(Net& net) {
  for (const std::string& line : summary_lines(net.info())) {
    if (line.starts_with("FLOPs")) return std::stod(line.substr(line.rfind(' ')));
  }
  throw std::logic_error("the survey gives no FLOPs");
}

// What takes the place of the data layers in the training nets whose names match.
struct StandIn {
  std::string files;
  std::vector<Shape> shapes;  // Of the tops of all data layers, in order.
  bool is_quick = false;
  std::vector<std::string> stages;
};

const StandIn& stand_in_for(const CorpusFile& file) {
  const Shape map{1, 1, 64, 64};
  const Shape image{1, 3, 64, 64};
  const Shape words{3, 2};
  const Shape boxes{2, 84};
  static const std::vector<StandIn> kStandIns{
      {"siamese", {{2, 2, 28, 28}, {2}}, true},
      {"mnist|lenet_t", {{2, 1, 28, 28}, {2}}, true},
      {"cifar10", {{2, 3, 32, 32}, {2}}, true},
      {"hdf5_classification", {{2, 4}, {2}}, true},
      {"lstm_language", {words, words, words}, true, {"embed-drop", "lstm-drop"}},
      {"lrcn", {{2, 3, 227, 227}, {2}, words, words, words}, false, {"factored", "2-layer"}},
      {"fast_rcnn", {{1, 3, 224, 224}, {2, 5}, {2}, boxes, boxes, boxes}},
      {"nyud", {image, image, map}},
      {"siftflow", {image, map, map}},
      {"fcn", {image, map}},
      {"ECO", {{1, 48, 224, 224}, {1}}},
      {"C3D/", {{7, 48, 112, 112}, {7}}},
      {"C3D", {{1, 144, 112, 112}, {1}}},
      {"tsn.*flow", {{1, 30, 224, 224}, {1}}},
      {"tsn.*rgb", {{1, 9, 224, 224}, {1}}},
      {"vgg_16_flow", {{2, 20, 224, 224}, {2}}},
      {"resnet50", {{2, 3, 224, 224}, {2}}, true},
      {"googlenet|resnet|vgg", {{2, 3, 224, 224}, {2}}},
      {"", {{2, 3, 227, 227}, {2}}}};
  return *std::ranges::find_if(kStandIns, [&](const StandIn& stand_in) {
    return std::regex_search(file.name, std::regex(stand_in.files));
  });
}

// Labels are all 0, and images are noise.
void replace_sources(NetDescription& net, const std::vector<Shape>& shapes) {
  std::size_t next = 0;
  for (LayerDescription& layer : net.layers) {
    proto::LayerParameter& config = layer.config;
    if (config.bottom_size() > 0 || config.type() == "DummyData") continue;
    config.set_type("DummyData");
    config.clear_transform_param();
    for (int top = 0; top < config.top_size(); ++top) {
      const Shape& shape = shapes.at(next++);
      auto& dummy = *config.mutable_dummy_data_param();
      dummy.add_shape()->mutable_dim()->Add(shape.extents().begin(), shape.extents().end());
      const bool is_image = shape.rank() == 4 && (top == 0 || shape[1] > 1);
      dummy.add_data_filler()->set_type(is_image ? "uniform" : "constant");
    }
  }
}

BOOST_AUTO_TEST_SUITE(corpus, *boost::unit_test::precondition(has_corpus))

BOOST_AUTO_TEST_CASE(solvers_have_a_schedule_and_an_update_rule) {
  for_each_file("solver", [](const CorpusFile& file) {
    const SolverConfig config(file.path());
    const OptimizerSettings settings(config);
    const float rate = Schedule(config).rate(0);
    BOOST_TEST((std::isfinite(rate) && rate >= 0));
  });
}

BOOST_AUTO_TEST_CASE(training_nets_parse) {
  for_each_file("train", [](const CorpusFile& file) {
    for (const proto::Phase phase : {proto::TRAIN, proto::TEST}) {
      BOOST_TEST(!net_in_phase(file.path(), phase).layers.empty());
    }
  });
}

BOOST_AUTO_TEST_CASE(training_nets_run_backward_from_made_up_data) {
  if (!runs_whole_corpus()) {
    fmt::print("SKIPPED: the heavy training nets, since LOCKSTEP_WHOLE_CORPUS is not set\n");
  }
  for_each_file("train", [](const CorpusFile& file) {
    const StandIn& stand_in = stand_in_for(file);
    if (!stand_in.is_quick && !runs_whole_corpus()) return;
    NetDescription net = net_in_phase(file.path(), proto::TRAIN, stand_in.stages);
    if (file.name.find("end2end") != std::string::npos) return;  // Python is in its middle too.
    replace_sources(net, stand_in.shapes);
    TestNet test(net, make_context("cpu"));
    const float loss = test.runner.run({.mode = Mode::Backward}).metrics.loss();
    BOOST_TEST_MESSAGE("backward: " << file.name << ", loss " << loss);
    BOOST_TEST(std::isfinite(loss));
    const ParameterStore& parameters = test.net.parameters();
    for (const auto& [key, layer] : parameters.layers()) {
      const ParameterUse& last = parameters.of_layer(layer).back();  // The bias, which is small.
      if (!parameters.all()[last.parameter].trainable) continue;
      BOOST_TEST(is_finite(parameters.read(last, parameters.gradients())), key.first);
    }
  });
}

BOOST_AUTO_TEST_CASE(deploy_nets_are_surveyed_and_run_forward) {
  int only_surveyed = 0;
  for_each_file("deploy", [&](const CorpusFile& file) {
    NetDescription net = net_in_phase(file.path(), proto::TEST);
    give_missing_input_shapes(net);
    if (!runs_whole_corpus()) drop_weight_fillers(net);
    if (has_python_layer(net)) {
      expect_error([&] { TestNet(net, make_context("cpu")); },
                   {"(Python)"});  // Its module is not here.
      return;
    }
    TestNet test(net, make_context("cpu"));
    if (surveyed_flops(test.net) > kQuickFlops && !runs_whole_corpus()) {
      ++only_surveyed;
      return;
    }
    make_up_weights(test.net.parameters());
    const Tensors outputs = test.forward(made_up_inputs(test.net));
    BOOST_TEST(!outputs.empty());
    for (const auto& [name, values] : outputs) BOOST_TEST(is_finite(values), name << " is finite");
    BOOST_TEST_MESSAGE("forward: " << file.name);
  });
  if (only_surveyed > 0) {
    fmt::print(
        "SKIPPED: the forward pass of {} heavy nets, since LOCKSTEP_WHOLE_CORPUS is not set\n",
        only_surveyed);
  }
}

BOOST_AUTO_TEST_CASE(weights_fill_their_nets) {
  for_each_file("weights", [](const CorpusFile& file) {
    const fs::path net = fs::path(file.path()).replace_extension("prototxt");
    TestNet test(net_in_phase(net, proto::TEST), make_context("cpu"));
    BOOST_TEST(load_weights(file.path(), {&test.net}).missing.empty());
  });
}

BOOST_DATA_TEST_CASE(opencv_cases_give_what_caffe_gave, available_devices(), device) {
  int cases = 0;
  for_each_file("tensor", [&](const CorpusFile& file) {
    const auto with = [&](const char* end) { return fs::path(file.path()).replace_extension(end); };
    if (!fs::exists(with("prototxt"))) return;
    TestNet test(net_in_phase(with("prototxt"), proto::TEST), make_context(device));
    if (fs::exists(with("caffemodel"))) load_weights(with("caffemodel"), {&test.net});
    const fs::path own = with("input.npy");
    const Tensor input = read_npy(fs::exists(own) ? own : own.parent_path() / "blob.npy");
    const Tensor output = test.forward({{"input", input}}).at("output");
    const Tensor expected = read_npy(file.path());
    BOOST_TEST_MESSAGE(file.name << " differs by " << distance(output.values, expected.values));
    expect_close(output, expected, 1e-4);
    ++cases;
  });
  BOOST_TEST(cases >= 6);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace lockstep::test
