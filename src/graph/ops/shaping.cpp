// Ops that move elements, or only give them another shape.
#include <fmt/ranges.h>

#include <numeric>

#include "graph/ops/elementwise.h"
#include "graph/ops/view.h"

namespace lockstep::inline graph {
namespace {

class MovingOp : public MapOp {
 public:
  MovingOp() : MapOp(Function::Copy) {}

  bool passes_type(int /*input*/) const final { return true; }
};

class LayoutOp final : public ViewOp {
 public:
  explicit LayoutOp(Layout layout) : layout_(layout) {}

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int axis) const override {
    return {AxisRole::Parallel, axis};
  }

  Values gradient(const Backward& node) const override { return node.gradients; }
  std::optional<Layout> layout() const override { return layout_; }

 private:
  Layout layout_;
};

class ReshapeOp final : public ViewOp {
 public:
  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int /*axis*/) const override {
    return {AxisRole::Reshaped};
  }

  Values gradient(const Backward& node) const override {
    return {reshape(node.gradients[0], node.inputs[0].shape())};
  }
  std::optional<Layout> layout() const override { return Layout::Plain; }
};

class StopGradientOp final : public ViewOp {
 public:
  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int axis) const override {
    return {AxisRole::Parallel, axis};
  }

  bool keeps_layout() const override { return true; }
};

class CustomGradientOp final : public ViewOp {
 public:
  explicit CustomGradientOp(std::function<Value(Value)> rule) : rule_(std::move(rule)) {}

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                     int axis) const override {
    return {input == 0 ? AxisRole::Parallel : AxisRole::Unread, axis};
  }

  Values gradient(const Backward& node) const override {
    const Value gradient = rule_(node.gradients[0]);
    if (gradient.shape() != node.inputs[1].shape()) {
      fail("a gradient rule gave {} for a value of {}.", gradient.shape(), node.inputs[1].shape());
    }
    return {Value(), gradient};
  }
  bool keeps_layout() const override { return true; }

 private:
  std::function<Value(Value)> rule_;
};

class TransposeOp final : public MovingOp {
 public:
  explicit TransposeOp(std::vector<int> order) : order_(std::move(order)) {}

  Values gradient(const Backward& node) const override {
    std::vector<int> inverse(order_.size());
    for (int i = 0; i < std::ssize(order_); ++i) inverse[order_[i]] = i;
    return {transpose(node.gradients[0], inverse)};
  }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int axis) const override {
    return {AxisRole::Parallel, static_cast<int>(std::ranges::find(order_, axis) - order_.begin())};
  }

  Indexing indexing(const ValueInfo& input, const Shape& /*output*/) const override {
    const Indexing straight(input);
    Indexing turned = straight;
    for (std::size_t i = 0; i < order_.size(); ++i) turned.strides[i] = straight.strides[order_[i]];
    return turned;
  }

 private:
  std::vector<int> order_;
};

class ConcatOp final : public Op {
 public:
  explicit ConcatOp(int axis) : axis_(axis) {}

  Values gradient(const Backward& node) const override {
    std::vector<Index> sizes;
    for (const Value part : node.inputs) sizes.push_back(part.shape()[axis_]);
    return split(node.gradients[0], axis_, sizes);
  }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int axis) const override {
    return {axis == axis_ ? AxisRole::Concatenated : AxisRole::Parallel, axis};
  }

  bool passes_type(int /*input*/) const override { return true; }

  void lower(Lowering& node) const override {
    const Indexing whole(node.output().info);
    Index first = 0;
    for (int i = 0; i < node.input_count(); ++i) {
      const DeviceTensor part = node.input(i);
      launch_elementwise(node, Function::Copy, part.shape(), {View(part)},
                         {node.output(), whole.from(axis_, first)});
      first += part.shape()[axis_];
    }
  }

 private:
  int axis_;
};

// It is made after differentiation, so it has no gradient.
class SliceOp final : public MovingOp {
 public:
  SliceOp(int axis, Index first) : axis_(axis), first_(first) {}

  Indexing indexing(const ValueInfo& input, const Shape& /*output*/) const override {
    return Indexing(input).from(axis_, first_);
  }

 private:
  int axis_;
  Index first_;
};

class SplitOp final : public CompositeOp {
 public:
  SplitOp(int axis, std::vector<Index> sizes) : axis_(axis), sizes_(std::move(sizes)) {}

  Values gradient(const Backward& node) const override {
    Values parts = node.gradients;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i]) parts[i] = node.inputs[0].graph().filled(node.outputs[i].shape(), 0);
    }
    return {concat(parts, axis_)};
  }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int axis) const override {
    return {axis == axis_ ? AxisRole::Split : AxisRole::Parallel, axis};
  }

  bool passes_type(int /*input*/) const override { return true; }

  Values decompose(const Values& inputs) const override {
    Values parts;
    Index first = 0;
    for (const Index size : sizes_) {
      parts.push_back(inputs[0].graph().add(std::make_shared<SliceOp>(axis_, first), inputs,
                                            inputs[0].shape().with(axis_, size)));
      first += size;
    }
    return parts;
  }

 private:
  int axis_;
  std::vector<Index> sizes_;
};

}  // namespace

Value reshape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.shape().count() != shape.count()) {
    fail("{} cannot be reshaped to {}: it has {} elements, not {}.", x.shape(), shape,
         x.shape().count(), shape.count());
  }
  return x.graph().add(std::make_shared<ReshapeOp>(), {x}, shape);
}

Value in_layout(Value x, Layout layout) {
  return x.graph().add(std::make_shared<LayoutOp>(layout), {x}, x.shape());
}

Value stop_gradient(Value x) {
  return x.graph().add(std::make_shared<StopGradientOp>(), {x}, x.shape());
}

Value with_gradient(Value y, Value x, std::function<Value(Value)> rule) {
  return y.graph().add(std::make_shared<CustomGradientOp>(std::move(rule)), {y, x}, y.shape());
}

Value transpose(Value x, const std::vector<int>& order) {
  if (!std::ranges::is_permutation(order, axes_from(0, x))) {
    fail("the order {} does not name each axis of {} once.", fmt::join(order, ", "), x.shape());
  }
  if (std::ranges::is_sorted(order)) return x;
  std::vector<Index> extents(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) extents[i] = x.shape()[order[i]];
  return x.graph().add(std::make_shared<TransposeOp>(order), {x}, Shape(std::move(extents)));
}

Value concat(const Values& parts, int axis) {
  if (parts.empty()) fail("there is nothing to concatenate.");
  const Shape& first = parts[0].shape();
  axis = first.axis(axis);
  Index total = 0;
  for (const Value part : parts) {
    const Shape& shape = part.shape();
    if (shape.rank() != first.rank() || shape.with(axis, first[axis]) != first) {
      fail("{} and {} cannot be joined along axis {}. All their other axes must be equal.", first,
           shape, axis);
    }
    total += shape[axis];
  }
  if (parts.size() == 1) return parts[0];
  return parts[0].graph().add(std::make_shared<ConcatOp>(axis), parts, first.with(axis, total));
}

Values split(Value x, int axis, const std::vector<Index>& sizes) {
  axis = x.shape().axis(axis);
  std::vector<ValueInfo> parts;
  for (const Index size : sizes) parts.push_back({.shape = x.shape().with(axis, size)});
  if (const Index total = std::reduce(sizes.begin(), sizes.end()); total != x.shape()[axis]) {
    fail("parts of {} in all do not make up axis {} of {}.", total, axis, x.shape());
  }
  if (parts.size() == 1) return {x};
  return x.graph().add(std::make_shared<SplitOp>(axis, sizes), {x}, std::move(parts));
}

}  // namespace lockstep::inline graph
