// Convolution ties three arrays together, and each pass computes one of them from the other two.
// So the gradients of any pass are the two other passes.
#include <fmt/ranges.h>

#include "graph/ops/strided.h"
#include "graph/ops/window.h"

namespace lockstep {
namespace {

// The place of each array in the triple.
enum Role { kInput, kWeights, kOutput, kRoles };

template <class T>
using Triple = std::array<T, kRoles>;

Value convolve(Role computed, const Triple<Value>& arrays, const Shape& shape,
               const Window& window);

class ConvolutionOp final : public ChannelsLastOp {
 public:
  ConvolutionOp(Role computed, Window window) : computed_(computed), window_(std::move(window)) {}

  Values gradient(const Backward& node) const override {
    const Triple<Value> arrays = triple(node.inputs[0], node.inputs[1], node.gradients[0]);
    Values gradients;
    for (const Role role : {kInput, kWeights, kOutput}) {
      if (role != computed_)
        gradients.push_back(convolve(role, arrays, arrays[role].shape(), window_));
    }
    return gradients;
  }

  double multiply_adds(const Graph& graph, const Node& node) const override {
    const Triple<ValueId> ids = triple(node.inputs[0], node.inputs[1], node.outputs[0]);
    return static_cast<double>(graph[ids[kOutput]].shape.count()) *
           static_cast<double>(graph[ids[kWeights]].shape.count(1));
  }

  void lower(Lowering& node) const override {
    const auto [input, weights, output] = triple(node.input(0), node.input(1), node.output());
    if (input.shape().count() == 0 || output.shape().count() == 0) {
      return launch_clear(node, node.output());
    }
    constexpr Triple<ConvolutionPass> kPasses{
        ConvolutionPass::DataGradient, ConvolutionPass::WeightGradient, ConvolutionPass::Forward};
    const Window window = at_least_2d(window_);
    const ConvolutionProblem problem{.pass = kPasses[computed_],
                                     .input = at_least_2d(input.shape()),
                                     .weights = at_least_2d(weights.shape()),
                                     .output = at_least_2d(output.shape()),
                                     .stride = window.stride,
                                     .pad = window.pad,
                                     .dilation = window.dilation,
                                     .precision = node.target().precision};
    node.call(
        node.target().device.plan(problem, {input.floats(), weights.floats(), output.floats()}));
  }

 private:
  template <class T>
  Triple<T> triple(T first, T second, T result) const {
    if (computed_ == kInput) return {result, first, second};
    if (computed_ == kWeights) return {first, result, second};
    return {first, second, result};
  }

  Role computed_;
  Window window_;
};

Value convolve(Role computed, const Triple<Value>& arrays, const Shape& shape,
               const Window& window) {
  Values operands(arrays.begin(), arrays.end());
  operands.erase(operands.begin() + computed);
  return operands[0].graph().add(std::make_shared<ConvolutionOp>(computed, window), operands,
                                 shape);
}

Window checked(Window window, const Shape& input, const Shape& weights) {
  if (window.dilation.empty()) window.dilation.assign(window.size.size(), 1);
  check_window(input, window);
  if (weights.count() == 0 || weights.slice(2, weights.rank()).extents() != window.size) {
    fail("weights of {} do not fit a window of {}.", weights, fmt::join(window.size, "x"));
  }
  return window;
}

}  // namespace

Value convolution(Value x, Value weights, const Window& given) {
  const Shape& input = x.shape();
  const Shape& filter = weights.shape();
  const Window window = checked(given, input, filter);
  if (input[1] == 0 || input[1] % filter[1] != 0 || filter[0] % (input[1] / filter[1]) != 0) {
    fail("weights of {} do not fit a bottom of {}.", filter, input);
  }
  return convolve(kOutput, {x, weights, {}},
                  Shape{input[0], filter[0]}.joined(convolved_extents(input, window)), window);
}

Value transposed_convolution(Value x, Value weights, const Window& given, Index groups) {
  const Shape& input = x.shape();
  const Shape& filter = weights.shape();
  const Window window = checked(given, input, filter);
  if (input[1] != filter[0] || groups < 1 || input[1] % groups != 0) {
    fail("weights of {} do not fit a bottom of {}.", filter, input);
  }
  std::vector<Index> extents{input[0], filter[1] * groups};
  for (int i = 0; i < std::ssize(window.size); ++i) {
    const Index reach = window.dilation[i] * (window.size[i] - 1) + 1;
    extents.push_back(window.stride[i] * (input[2 + i] - 1) + reach - 2 * window.pad[i]);
    if (extents.back() < 1) fail("the pad leaves nothing of the top. Use a smaller one.");
  }
  return convolve(kInput, {Value(), weights, x}, Shape(std::move(extents)), window);
}

}  // namespace lockstep
