// Maxima and averages over windows.
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "graph/lowering.h"
#include "graph/ops/window.h"

namespace lockstep::inline graph {
namespace {

// Calls `use` with the geometry for two or three spatial axes.
void with_geometry(const Shape& x, const Shape& y, const Window& given, const auto& use) {
  const Shape input = at_least_2d(x);
  const Shape output = at_least_2d(y);
  const Window window = at_least_2d(given);
  const auto build = [&]<int Axes>(PoolingGeometry<Axes> geometry) {
    geometry.channels = input[1];
    for (int i = 0; i < Axes; ++i) {
      geometry.axes[i] = {Divisor(input[2 + i]), Divisor(output[2 + i]), Divisor(window.stride[i]),
                          window.size[i], window.pad[i]};
    }
    use(geometry);
  };
  input.rank() == 4 ? build(PoolingGeometry<2>()) : build(PoolingGeometry<3>());
}

MaxPoolIndices winners_in(const DeviceTensor& array) {
  if (array.info.type == DataType::Byte) return {.taps = static_cast<std::uint8_t*>(array.address)};
  return {.positions = array.floats()};
}

bool tiles_its_inputs(const PoolingAxis& axis) {
  return axis.size == axis.stride.value() &&
         axis.outputs.value() * axis.size >= axis.pad + axis.inputs.value();
}

// The first input may be in half precision, and the result then is too.
class PoolingOp : public ChannelsLastOp {
 public:
  bool passes_type(int input) const final { return input == 0; }
};

// Its inputs are the gradient of the result and, for maxima, their positions.
class PoolGradientOp final : public PoolingOp {
 public:
  explicit PoolGradientOp(Window window) : window_(std::move(window)) {}

  void lower(Lowering& node) const override {
    const DeviceTensor dx = node.output();
    const DeviceTensor dy = node.input(0);
    const MaxPoolIndices winners =
        node.input_count() > 1 ? winners_in(node.input(1)) : MaxPoolIndices();
    with_geometry(dx.shape(), dy.shape(), window_, [&]<int Axes>(PoolingGeometry<Axes> geometry) {
      if constexpr (Axes == 2) {
        if (winners.taps != nullptr && std::ranges::all_of(geometry.axes, tiles_its_inputs))
          return node.launch(
              TiledPoolGradient{{}, geometry, dy.numbers(), winners.taps, dx.numbers()},
              by_channel(dy.shape()));
      }
      node.launch(PoolGradient<Axes>{{}, geometry, dy.numbers(), winners, dx.numbers()},
                  by_channel(dx.shape()));
    });
  }

 private:
  Window window_;
};

// Takes maxima if the node has a second output for their positions, and otherwise averages.
class PoolOp final : public PoolingOp {
 public:
  explicit PoolOp(Window window) : window_(std::move(window)) {}

  bool keeps_fp32(int output) const override { return output == 1; }

  Values gradient(const Backward& node) const override {
    if (!node.gradients[0]) return {};
    Values inputs = node.outputs;
    inputs[0] = node.gradients[0];
    const Value x = node.inputs[0];
    return {x.graph().add(std::make_shared<PoolGradientOp>(window_), inputs, x.shape())};
  }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int axis) const override {
    return AxisRole::parallel_if(axis < 2 || is_pointwise(window_, axis), axis);
  }

  void lower(Lowering& node) const override {
    const DeviceTensor x = node.input(0);
    const DeviceTensor y = node.output();
    const MaxPoolIndices winners =
        node.output_count() > 1 ? winners_in(node.output(1)) : MaxPoolIndices();
    with_geometry(x.shape(), y.shape(), window_, [&]<int Axes>(PoolingGeometry<Axes> geometry) {
      node.launch(PoolWindows<Axes>{{}, geometry, x.numbers(), y.numbers(), winners},
                  by_channel(y.shape()));
    });
  }

 private:
  Window window_;
};

Values pool(Value x, const Window& window, Rounding rounding, std::optional<DataType> winners) {
  const Shape& input = x.shape();
  if (input.rank() < 3 || input.rank() > 5) {
    fail("the bottom is {}, but needs a batch axis, a channel axis and one to three more.", input);
  }
  check_window(input, window);
  const bool padded = std::ranges::max(window.pad) > 0;
  std::vector<Index> extents{input[0], input[1]};
  for (int i = 0; i < std::ssize(window.size); ++i) {
    const Index stride = window.stride[i];
    const Index pad = window.pad[i];
    if (pad >= window.size[i]) fail("the pad must be smaller than the kernel.");
    const Index room = input[2 + i] + 2 * pad - window.size[i];
    const Index rounded = rounding == Rounding::Up ? room + stride - 1 : room;
    if (rounded < 0 || input[2 + i] == 0) {
      fail("the kernel of {} reaches past the bottom of {}. Use global_pooling, or larger images.",
           fmt::join(window.size, "x"), input);
    }
    const Index last = rounded / stride;
    const bool starts_in_padding = padded && last * stride >= input[2 + i] + pad;
    extents.push_back(starts_in_padding ? last : last + 1);
  }
  std::vector outputs{ValueInfo{.shape = Shape(extents)}};
  if (winners) outputs.push_back({.shape = Shape(extents), .type = *winners});
  return x.graph().add(std::make_shared<PoolOp>(window), {x}, outputs);
}

}  // namespace

Maxima max_pool(Value x, const Window& window, Rounding rounding) {
  const Values results = pool(x, window, rounding, DataType::Float32);
  if (x.shape().count(2) > kExactInFloat) {
    fail("max pooling takes maps of at most {} positions, but the bottom is {}.", kExactInFloat,
         x.shape());
  }
  // The gradient needs only a byte for each maximum. So a separate op gives the full positions, and
  // is pruned unless something reads them.
  const bool is_small = Shape(window.size).count() <= MaxPoolIndices::kMostTaps;
  return {is_small ? pool(x, window, rounding, DataType::Byte)[0] : results[0], results[1]};
}

Value average_pool(Value x, const Window& window, Rounding rounding) {
  return pool(x, window, rounding, std::nullopt)[0];
}

}  // namespace lockstep::inline graph
