#include "compiler/host_gradient.h"

#include "core/error.h"
#include "graph/ops/strided.h"

namespace lockstep::inline compiler {
namespace {

struct HostTransfer {
  Shape shape;
  void* address;  // Null for the gradient of a top that reaches no loss.
};

// The last of `tops` is the layer's zero loss.
class HostBackward final : public Routine {
 public:
  HostBackward(HostStep& step, std::vector<HostTransfer> tops, std::vector<HostTransfer> results)
      : step_(step), tops_(std::move(tops)), results_(std::move(results)) {}

  void enqueue(Stream& stream, void* /*workspace*/) override {
    stream.synchronize();  // First, so that a capture of the stream ends here.
    if (!step_.replays || step_.gradients.empty()) call_layer(download(stream));
    for (std::size_t i = 0; i < results_.size(); ++i) {
      const Tensor& gradient = step_.gradients.at(i);
      if (gradient.shape != results_[i].shape) {
        fail("a Python layer's backward left a diff of {} in a blob that was {} in its forward.",
             gradient.shape, results_[i].shape);
      }
      stream.copy(results_[i].address, gradient.values.data(), bytes_of(gradient));
    }
    stream.synchronize();
  }

 private:
  static Index bytes_of(const Tensor& tensor) {
    return tensor.shape.count() * size_of(DataType::Float32);
  }

  static void scale(std::vector<Tensor>& tensors, float factor) {
    for (Tensor& tensor : tensors) {
      for (float& value : tensor.values) value *= factor;
    }
  }

  std::vector<Tensor> download(Stream& stream) const {
    std::vector<Tensor> gradients;
    for (const auto& [shape, address] : tops_) {
      Tensor& gradient = gradients.emplace_back(shape);
      if (address != nullptr) stream.copy(gradient.values.data(), address, bytes_of(gradient));
    }
    stream.synchronize();
    return gradients;
  }

  // Most losses ignore their top's gradient, which in Caffe is always the loss_weight. So the layer
  // sees just that, and this rank's share of the batch and any loss scale are applied around it.
  // The same goes for a layer that only force_backward runs, whose zero loss brings that factor.
  void call_layer(std::vector<Tensor> gradients) {
    const bool is_only_forced = std::none_of(
        tops_.begin(), tops_.end() - 1, [](const auto& top) { return top.address != nullptr; });
    float factor = is_only_forced ? gradients.back().values[0] : 0;
    gradients.pop_back();
    for (std::size_t i = 0; i < gradients.size() && factor == 0; ++i) {
      if (step_.loss_weights[i] != 0 && !gradients[i].values.empty())
        factor = gradients[i].values[0] / step_.loss_weights[i];
    }
    const bool is_scaled = factor != 0 && factor != 1;
    if (is_scaled) scale(gradients, 1 / factor);
    step_.gradients = step_.layer->backward(std::move(gradients), step_.wanted);
    if (is_scaled) scale(step_.gradients, factor);
  }

  HostStep& step_;
  std::vector<HostTransfer> tops_;
  std::vector<HostTransfer> results_;
};

class HostGradientOp final : public Op {
 public:
  HostGradientOp(HostStep& step, const Backward& forward) : step_(step) {
    for (std::size_t i = 0; i < forward.outputs.size(); ++i)
      tops_.emplace_back(forward.outputs[i].shape(), static_cast<bool>(forward.gradients[i]));
  }

  std::optional<Layout> layout() const override { return Layout::Plain; }

  void lower(Lowering& node) const override {
    std::vector<HostTransfer> tops;
    std::vector<HostTransfer> results;
    for (int input = 0; const auto& [shape, has_gradient] : tops_)
      tops.push_back({shape, has_gradient ? node.input(input++).address : nullptr});
    for (int i = 0; i < node.output_count(); ++i)
      results.push_back({node.output(i).shape(), node.output(i).address});
    node.call(std::make_unique<HostBackward>(step_, std::move(tops), std::move(results)));
  }

 private:
  HostStep& step_;
  std::vector<std::pair<Shape, bool>> tops_;
};

std::vector<ValueInfo> shaped_like(std::span<const Value> values) {
  std::vector<ValueInfo> results;
  for (const Value value : values) results.push_back({.shape = value.shape()});
  return results;
}

// Takes the tops, and then the values that get gradients. Gives the tops, and then the zero loss.
class HostTopsOp final : public Op {
 public:
  explicit HostTopsOp(HostStep& step) : step_(step) {}

  std::optional<Layout> layout() const override { return Layout::Plain; }

  Values gradient(const Backward& node) const override {
    Values given;
    std::ranges::copy_if(node.gradients, std::back_inserter(given), &Value::operator bool);
    const std::size_t tops = node.outputs.size() - 1;
    Values parts = given[0].graph().add(std::make_shared<HostGradientOp>(step_, node), given,
                                        shaped_like(std::span(node.inputs).subspan(tops)));
    parts.insert(parts.begin(), tops, Value());
    return parts;
  }

  void lower(Lowering& node) const override {
    const int tops = node.output_count() - 1;
    for (int i = 0; i < tops; ++i)
      launch_copy(node, node.output(i).address, node.input(i).address, node.input(i).info.bytes());
    launch_clear(node, node.output(tops));
  }

 private:
  HostStep& step_;
};

}  // namespace

HostResults with_host_gradient(HostStep& step, const Values& tops, const Values& bottoms,
                               const Values& parameters) {
  Values inputs = tops;
  for (std::size_t i = 0; i < bottoms.size(); ++i) {
    if (step.wanted[i]) inputs.push_back(bottoms[i]);
  }
  inputs.insert(inputs.end(), parameters.begin(), parameters.end());
  if (inputs.size() == tops.size()) return {tops};
  std::vector<ValueInfo> forms = shaped_like(tops);
  forms.push_back({.shape = {}});
  const Values results = inputs[0].graph().add(std::make_shared<HostTopsOp>(step), inputs, forms);
  return {{results.begin(), results.end() - 1}, results.back()};
}

}  // namespace lockstep::inline compiler
