#include "graph/ops/take.h"

#include "core/error.h"
#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

// The inputs are an array and flat indices. take and add_by_index are each other's gradient.
class TakeOp final : public Op {
 public:
  TakeOp(int axis, bool adds) : axis_(axis), adds_(adds) {}

  Values gradient(const Backward& node) const override {
    const Value dy = node.gradients[0];
    const Value indices = node.inputs[1];
    return {adds_ ? take(dy, axis_, indices)
                  : add_by_index(dy, axis_, indices, node.inputs[0].shape()[axis_])};
  }

  std::optional<Layout> layout() const override { return Layout::Plain; }

  bool takes_half(int input) const override { return input == 0 && !adds_; }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                     int axis) const override {
    if (input == 1) return AxisRole::parallel_if(!adds_, axis_);
    return AxisRole::parallel_if(axis != axis_, axis);
  }

  void lower(Lowering& node) const override {
    const DeviceTensor table = adds_ ? node.output() : node.input(0);
    const DeviceTensor picked = adds_ ? node.input(0) : node.output();
    const Index outer = table.shape().count(0, axis_);
    const Index picks = picked.shape()[axis_];
    const TakeGeometry geometry{node.input(1).floats(), Divisor(picks), table.shape()[axis_],
                                table.shape().count(axis_ + 1)};
    if (!adds_) {
      return node.launch(Take{{}, geometry, table.numbers(), picked.floats()},
                         {outer * picks, geometry.columns});
    }
    launch_clear(node, table);
    if (picks == 0) return;
    constexpr Index kEnoughRows = 64;
    const Index owners = outer >= kEnoughRows ? 1 : kEnoughRows;
    node.launch(AddPicks{{}, geometry, picked.floats(), table.floats(), owners},
                {outer * owners, geometry.columns});
  }

 private:
  int axis_;
  bool adds_;
};

}  // namespace

Value add_by_index(Value x, int axis, Value indices, Index slices) {
  return x.graph().add(std::make_shared<TakeOp>(axis, true), {x, indices},
                       x.shape().with(axis, slices));
}

Value take(Value x, int axis, Value indices) {
  const Shape& shape = x.shape();
  axis = shape.axis(axis);
  if (shape[axis] > kExactInFloat)
    fail("axis {} of {} is too long to index with floats.", axis, shape);
  const Index picks = indices.shape().count();
  const Value flat = x.graph().add(std::make_shared<TakeOp>(axis, false),
                                   {x, reshape(indices, {picks})}, shape.with(axis, picks));
  return reshape(
      flat,
      shape.slice(0, axis).joined(indices.shape()).joined(shape.slice(axis + 1, shape.rank())));
}

}  // namespace lockstep::inline graph
