#include "graph/ops/reduce.h"

#include "graph/ops/strided.h"

namespace lockstep::inline graph {
namespace {

using ReducedLoops = std::span<const Loop<1>>;

template <Skeleton Over>
void launch_reduction(Lowering& node, const ReduceOp& op, Index columns, ReducedLoops reduced,
                      ReducedLoops kept) {
  StridedRows<1> rows;
  const Index rows_per_group = add_row_axes(rows, reduced);
  const Domain domain{rows_per_group, columns, add_row_axes(rows, kept)};
  const auto with = [&]<class Combination>(Combination) {
    node.launch(
        Reduce<Over, Combination>{.operand = node.input(0).numbers(),
                                  .result = node.output().floats(),
                                  .rows = rows,
                                  .results_per_group = Over == Skeleton::ReduceRows ? columns : 1,
                                  .squares = op.squares()},
        domain);
  };
  op.reduction() == Reduction::Largest ? with(Largest()) : with(Sum());
}

Value reduce(Reduction reduction, Value x, const Axes& axes, bool squares = false) {
  Shape shape = x.shape();
  for (const int axis : axes) shape = shape.with(axis, 1);
  if (shape == x.shape()) return squares ? square(x) : x;
  return x.graph().add(std::make_shared<ReduceOp>(reduction, squares), {x}, shape);
}

}  // namespace

Values ReduceOp::gradient(const Backward& node) const {
  if (reduction_ != Reduction::Sum || squares_) return {};
  return {broadcast(node.gradients[0], node.inputs[0].shape())};
}

AxisRole ReduceOp::axis_role(const Graph& graph, const Node& node, int /*input*/, int axis) const {
  if (graph[node.outputs[0]].shape[axis] > 1) return {AxisRole::Parallel, axis};
  return {reduction_ == Reduction::Largest ? AxisRole::Combined : AxisRole::Summed};
}

void ReduceOp::lower(Lowering& node) const {
  const DeviceTensor x = node.input(0);
  const Shape& result = node.output().shape();
  if (result.count() == 0) return;
  if (x.shape().count() == 0) return launch_clear(node, node.output());

  std::vector<Loop<1>> reduced;
  std::vector<Loop<1>> kept;
  const std::vector<Index> steps = strides(x.shape(), x.info.layout);
  const std::vector<int> order = memory_order(result.rank(), x.info.layout);
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    (result[*axis] == 1 ? reduced : kept).push_back({x.shape()[*axis], {steps[*axis]}});
  }
  reduced = coalesce(reduced);
  kept = coalesce(kept);
  if (!kept.empty() && kept.front().strides[0] == 1) {
    launch_reduction<Skeleton::ReduceRows>(node, *this, kept.front().extent, reduced,
                                           std::span(kept).subspan(1));
  } else {
    launch_reduction<Skeleton::ReduceColumns>(node, *this, reduced.front().extent,
                                              std::span(reduced).subspan(1), kept);
  }
}

Axes axes_from(int first, Value x) {
  Axes axes;
  for (int axis = first; axis < x.shape().rank(); ++axis) axes.push_back(axis);
  return axes;
}

Value sum(Value x, const Axes& axes) { return reduce(Reduction::Sum, x, axes); }

Value sum(Value x) { return reshape(sum(x, axes_from(0, x)), {}); }

Value mean(Value x, const Axes& axes) {
  const Value total = sum(x, axes);
  return total / (x.shape().count() / std::max<Index>(total.shape().count(), 1));
}

Value largest(Value x, const Axes& axes) {
  return stop_gradient(reduce(Reduction::Largest, x, axes));
}

Value sum_of_squares(Value x, const Axes& axes) {
  return stop_gradient(reduce(Reduction::Sum, x, axes, true));
}

}  // namespace lockstep::inline graph
