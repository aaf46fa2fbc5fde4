#include "unit/inference/served_nets.h"

#include "core/error.h"
#include "formats/caffe/snapshot_files.h"
#include "net/weights.h"
#include "support/expect.h"
#include "support/forwarding_device.h"

namespace lockstep::test {

std::string served_convolutions() {
  return input("data", {2, 3, 12, 12}) + R"(
    layer { name: "a" type: "Convolution" bottom: "data" top: "a" convolution_param { num_output: 32 kernel_size: 3 stride: 2 bias_term: false } }
    layer { name: "a_norm" type: "BatchNorm" bottom: "a" top: "a" }
    layer { name: "a_scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
    layer { name: "a_relu" type: "ReLU" bottom: "a" top: "a" }
    layer { name: "b" type: "Convolution" bottom: "a" top: "b" convolution_param { num_output: 100 kernel_size: 3 pad: 1 } }
    layer { name: "b_norm" type: "BN" bottom: "b" top: "b_norm" }
    layer { name: "b_relu" type: "ReLU6" bottom: "b_norm" top: "b_norm" }
    layer { name: "c" type: "ConvolutionDepthwise" bottom: "b_norm" top: "c" convolution_param { kernel_size: 3 pad: 1 } }
    layer { name: "c_norm" type: "BatchNorm" bottom: "c" top: "c" batch_norm_param { scale_bias: true } }
    layer { name: "d" type: "Convolution" bottom: "c" top: "d" convolution_param { num_output: 32 kernel_size: 1 } }
    layer { name: "d_norm" type: "BN" bottom: "d" top: "d_norm" }
    layer { name: "sum" type: "Eltwise" bottom: ["a", "d", "d_norm"] top: "sum" }
    layer { name: "pool" type: "Pooling" bottom: "sum" top: "pool" pooling_param { pool: AVE global_pooling: true } }
    layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc" inner_product_param { num_output: 10 } }
    layer { name: "fc_norm" type: "BN" bottom: "fc" top: "fc" }
    layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" })";
}

std::string served_transformer() {
  return input("ids", {1, 4}) + R"(
    layer { name: "words" type: "Embed" bottom: "ids" top: "x" param { name: "table" } embed_param { input_dim: 50 num_output: 32 bias_term: false } }
    layer { name: "places" type: "PositionEmbed" bottom: "x" top: "x" position_embed_param { num_positions: 20 } }
    layer { name: "norm" type: "LayerNorm" bottom: "x" top: "n" }
    layer { name: "qkv" type: "InnerProduct" bottom: "n" top: "qkv" inner_product_param { num_output: 96 axis: 2 transpose: true } }
    layer { name: "attend" type: "Attention" bottom: "qkv" top: "mixed" attention_param { num_heads: 2 causal: true } }
    layer { name: "up" type: "InnerProduct" bottom: "mixed" top: "up" inner_product_param { num_output: 300 axis: 2 } }
    layer { name: "gelu" type: "GELU" bottom: "up" top: "up" }
    layer { name: "down" type: "InnerProduct" bottom: "up" top: "down" inner_product_param { num_output: 32 axis: 2 } }
    layer { name: "sum" type: "Eltwise" bottom: ["x", "down"] top: "sum" }
    layer { name: "head" type: "InnerProduct" bottom: "sum" top: "logits" param { name: "table" } inner_product_param { num_output: 50 axis: 2 bias_term: false } })";
}

TestModel::TestModel(const std::string& text)
    : reference(parse_net(text, proto::TEST), make_context("cpu"), {.compile = {.fuse = false}}) {
  ParameterStore& parameters = reference.net.parameters();
  for (unsigned seed = 0; const ParameterUse& use : parameters.table().all_uses()) {
    Tensor values = spread_values(use.shape, ++seed);
    const bool is_statistic =
        parameters.all()[use.parameter].request.role == ParameterRole::Statistic;
    const auto row = static_cast<float>(use.shape[0] > 1 ? use.shape.count(1) : 1);
    for (float& value : values.values)
      value = is_statistic ? 1 + value / 2 : 2 * value / std::sqrt(row);
    parameters.write(use, values);
  }
  write_file("net.prototxt", text);
  save_weights("net.caffemodel", reference.net);
}

Tensors served_images(Index samples, Index side, unsigned seed) {
  return {{"data", spread_values({samples, 3, side, side}, seed)}};
}

Tensors served_tokens(Index samples, Index tokens) {
  Tensor ids({samples, tokens});
  for (int i = 0; float& id : ids.values) id = static_cast<float>(++i * 37 % 50);
  return {{"ids", ids}};
}

void expect_same_blobs(const Tensors& actual, const Tensors& expected, double tolerance) {
  BOOST_TEST_REQUIRE(actual.size() == expected.size());
  for (const auto& [name, values] : expected)
    expect_close(actual.at(name), values, tolerance, name);
}

std::shared_ptr<Device> open_device(const std::string& device) {
  return make_context(device).device;
}

std::vector<Model> load_served(const std::vector<std::shared_ptr<Device>>& devices,
                               const std::vector<std::string>& cuts,
                               std::optional<Precision> precision) {
  const InferencePlan plan = plan_inference(read_test_net("net.prototxt"), {});
  WeightReader weights(plan.original, "net.caffemodel");
  std::vector<Model> models;
  for (const Stage& stage :
       choose_stages(plan, static_cast<int>(devices.size()), cuts, Shape::kMaxCount))
    models.push_back(load_model(plan, stage, weights,
                                Context(solo(), devices[models.size()]->reopen()),
                                precision.value_or(Precision::Fp32)));
  return models;
}

class WatchedCpu::Handle final : public ForwardingDevice {
 public:
  explicit Handle(WatchedCpu& watch) : watch_(watch) {}
  using ForwardingDevice::plan;

  std::unique_ptr<Device> reopen() const override { return std::make_unique<Handle>(watch_); }

  Buffer allocate(Index bytes, Memory memory) override {
    const Buffer buffer = ForwardingDevice::allocate(bytes, memory);
    const std::scoped_lock lock(watch_.mutex_);
    watch_.allocations_[buffer.get()] = bytes;
    return {buffer.get(), [&watch = watch_, buffer](std::byte* start) {
              const std::scoped_lock own(watch.mutex_);
              watch.allocations_.erase(start);
            }};
  }

  std::unique_ptr<Stream> make_stream(Priority priority) override {
    ++watch_.streams;
    return ForwardingDevice::make_stream(priority);
  }

  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                const ConvolutionArrays& arrays) override {
    if (watch_.is_broken) fail("the device has fallen off the bus.");
    return ForwardingDevice::plan(problem, arrays);
  }

 private:
  WatchedCpu& watch_;
};

std::shared_ptr<Device> WatchedCpu::open() { return std::make_shared<Handle>(*this); }

Index WatchedCpu::allocated_bytes() const {
  const std::scoped_lock lock(mutex_);
  Index total = 0;
  for (const auto& [start, bytes] : allocations_) total += bytes;
  return total;
}

}  // namespace lockstep::test
