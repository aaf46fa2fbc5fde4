#include "support/training.h"

#include "io/file.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

constexpr const char* kSmoothSolver = R"(net: "net.prototxt"
base_lr: 0.01
lr_policy: "fixed"
momentum: 0.9
weight_decay: 0.001
max_iter: 20
random_seed: 1
precision: FP32
snapshot_after_train: false
)";

constexpr const char* kSmoothNet = R"(name: "smooth"
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  transform_param { crop_size: 8 mirror: true mean_value: 128 scale: 0.02 }
  data_param { source: "train" backend: LMDB batch_size: 12 shuffle: true } }
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TEST }
  transform_param { crop_size: 8 mean_value: 128 scale: 0.02 }
  data_param { source: "test" backend: LMDB batch_size: 5 } }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
  convolution_param { num_output: 4 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
layer { name: "norm1" type: "BatchNorm" bottom: "conv1" top: "conv1" }
layer { name: "scale1" type: "Scale" bottom: "conv1" top: "conv1" scale_param { bias_term: true } }
layer { name: "pool1" type: "Pooling" bottom: "conv1" top: "pool1"
  pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
layer { name: "conv2" type: "Convolution" bottom: "pool1" top: "conv2"
  convolution_param { num_output: 8 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
layer { name: "norm2" type: "BN" bottom: "conv2" top: "conv2" bn_param { slope_filler { value: 1 } } }
layer { name: "pool2" type: "Pooling" bottom: "conv2" top: "pool2"
  pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
layer { name: "drop" type: "Dropout" bottom: "pool2" top: "pool2" }
layer { name: "fc" type: "InnerProduct" bottom: "pool2" top: "fc"
  inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
)";

void append(std::vector<float>& all, const Tensor& more) {
  all.insert(all.end(), more.values.begin(), more.values.end());
}

}  // namespace

Run train(const SolverConfig& config, const Context& context, SolverOptions options) {
  Run run;
  options.on_loss = [&](int /*iteration*/, float loss) { run.losses.push_back(loss); };
  options.on_test = [&](int /*iteration*/, int /*net*/, const Evaluation& result) {
    for (const Output& output : result.outputs) append(run.tests, output.value);
  };
  Solver solver(config, context, std::move(options));
  solver.solve();
  ParameterStore& parameters = solver.net().parameters();
  const auto read_weights = [&] {
    for (int i = 0; const Parameter& parameter : parameters.all())
      append(run.weights, parameters.read({i++, parameter.request.shape}));
  };
  if (!parameters.has_shares()) {
    read_weights();
    return run;
  }
  parameters.on_root({}, read_weights);
  run.weights.resize(all_gather(context.world, run.weights.size())[0]);
  context.world.broadcast(std::as_writable_bytes(std::span(run.weights)));
  return run;
}

double distance(const Run& actual, const Run& expected) {
  return std::max({distance(actual.losses, expected.losses), distance(actual.tests, expected.tests),
                   distance(actual.weights, expected.weights)});
}

Project::Project(const std::string& solver, const std::string& net) {
  write_file("solver.prototxt", solver);
  write_file("net.prototxt", net);
}

SmoothProject::SmoothProject() : Project(kSmoothSolver, kSmoothNet) {
  write_images("train", 50, {3, 10, 10}, 4);
  write_images("test", 16, {3, 10, 10}, 4);
}

void Project::replace(const std::string& text, const std::string& with) const {
  const fs::path path = scratch_.path() / "net.prototxt";
  std::string net = read_text(path);
  write_file(path, net.replace(net.find(text), text.size(), with));
}

}  // namespace lockstep::test
