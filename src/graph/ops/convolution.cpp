// A convolution relates three arrays: the input, the weights and the output. Each of its three
// passes computes one array from the other two, so the gradients of any pass are the two other
// passes.
#include <fmt/ranges.h>

#include "core/error.h"
#include "graph/lowering.h"
#include "graph/ops/product.h"
#include "graph/ops/take.h"
#include "graph/ops/window.h"

namespace lockstep::inline graph {
namespace {

// The index of each array in that triple.
enum Role { kInput, kWeights, kOutput, kRoles };

template <class T>
using Triple = std::array<T, kRoles>;

Value convolve(Role computed, const Triple<Value>& arrays, const Shape& shape,
               const Window& window);

class ConvolutionOp final : public ProductOp {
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

  std::optional<Layout> layout() const override { return Layout::ChannelsLast; }
  std::optional<int> bias_axis() const override {
    return computed_ == kOutput ? std::optional(1) : std::nullopt;
  }

  std::optional<Window> forward_window() const override {
    return computed_ == kOutput ? std::optional(window_) : std::nullopt;
  }

  double multiply_adds(const Graph& graph, const Node& node) const override {
    const Triple<ValueId> ids = triple(node.inputs[0], node.inputs[1], node.outputs[0]);
    return static_cast<double>(graph[ids[kOutput]].shape.count()) *
           static_cast<double>(graph[ids[kWeights]].shape.count(1));
  }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                     int axis) const override {
    const bool is_map = computed_ != kWeights && input == (computed_ == kOutput ? 0 : 1);
    return AxisRole::parallel_if(is_map && (axis == 0 || is_pointwise(window_, axis)), axis);
  }

  void lower_with(Lowering& node, const Epilogue& epilogue) const override {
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
                                     .precision = node.precision_of(input),
                                     .deterministic = node.target().deterministic,
                                     .tuning = node.target().tuning};
    PackedWeights* const packed = computed_ == kOutput ? node.packed_copies_of(weights) : nullptr;
    node.call(node.target().device.plan(
        problem, {input.address,
                  weights.address,
                  output.address,
                  epilogue,
                  packed,
                  {node.is_wide(input), node.is_wide(weights), node.is_wide(output)}}));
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

// The libraries support at most three spatial axes. With more, the first spatial axis is folded
// away: its output positions join the batch, and its window positions join the channels.
constexpr int kLibraryRank = 5;

Window without_first_axis(Window window) {
  for (auto* numbers : {&window.size, &window.stride, &window.pad, &window.dilation})
    numbers->erase(numbers->begin());
  return window;
}

// Reshapes x so that `leading` replaces its first `count` axes.
Value with_leading(Value x, int count, const Shape& leading) {
  return reshape(x, leading.joined(x.shape().slice(count, x.shape().rank())));
}

// Turns N x C x D x rest into (N D) x C x rest. out_of_batch is the inverse.
Value into_batch(Value x) {
  Axes order = axes_from(0, x);
  std::swap(order[1], order[2]);
  return with_leading(transpose(x, order), 2, {x.shape()[0] * x.shape()[2]});
}

Value out_of_batch(Value x, Index samples, Index depth) {
  const Value unfolded = with_leading(x, 1, {samples, depth});
  Axes order = axes_from(0, unfolded);
  std::swap(order[1], order[2]);
  return transpose(unfolded, order);
}

Value folded_weights(Value weights) {
  return with_leading(weights, 3, {weights.shape()[0], weights.shape().count(1, 3)});
}

Value folded_convolution(Value x, Value weights, const Window& window, const Shape& output) {
  const Value taps = take(x, 2, constant(x, window_positions(window, 0, output[2])));
  const Value stacked = into_batch(with_leading(taps, 3, {output[0], taps.shape().count(1, 3)}));
  return out_of_batch(convolution(stacked, folded_weights(weights), without_first_axis(window)),
                      output[0], output[2]);
}

Value folded_transposed_convolution(Value x, Value weights, const Window& window, Index groups,
                                    const Shape& output) {
  const Index depth = x.shape()[2];
  const Value stacked = transposed_convolution(into_batch(x), folded_weights(weights),
                                               without_first_axis(window), groups);
  const Index picks = window.size[0] * depth;
  const Value taps =
      with_leading(out_of_batch(stacked, output[0], depth), 3, {output[0], output[1], picks});
  return add_by_index(taps, 2, reshape(constant(x, window_positions(window, 0, depth)), {picks}),
                      output[2]);
}

}  // namespace

std::shared_ptr<const ProductOp> convolution_op(Window window) {
  return std::make_shared<ConvolutionOp>(kOutput, std::move(window));
}

Value convolution(Value x, Value weights, const Window& given) {
  const Shape& input = x.shape();
  const Shape& filter = weights.shape();
  const Window window = checked(given, input, filter);
  if (input[1] == 0 || input[1] % filter[1] != 0 || filter[0] % (input[1] / filter[1]) != 0) {
    fail("weights of {} do not fit a bottom of {}.", filter, input);
  }
  const Shape output = Shape{input[0], filter[0]}.joined(convolved_extents(input, window));
  if (input.rank() > kLibraryRank) return folded_convolution(x, weights, window, output);
  return convolve(kOutput, {x, weights, {}}, output, window);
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
  const Shape output(std::move(extents));
  if (input.rank() > kLibraryRank)
    return folded_transposed_convolution(x, weights, window, groups, output);
  return convolve(kInput, {Value(), weights, x}, output, window);
}

}  // namespace lockstep::inline graph
