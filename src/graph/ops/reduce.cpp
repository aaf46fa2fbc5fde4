#include "graph/ops/reduce.h"

#include "graph/ops/strided.h"

namespace lockstep::inline graph {
namespace {

enum class Reduction { Sum, SumOfSquares, Largest };

class ReduceOp final : public Op {
 public:
  explicit ReduceOp(Reduction reduction) : reduction_(reduction) {}

  Values gradient(const Backward& node) const override {
    if (reduction_ != Reduction::Sum) return {};
    return {broadcast(node.gradients[0], node.inputs[0].shape())};
  }

  bool keeps_layout() const override { return true; }
  bool takes_half(int /*input*/) const override { return true; }

  AxisRole axis_role(const Graph& graph, const Node& node, int /*input*/, int axis) const override {
    if (graph[node.outputs[0]].shape[axis] > 1) return {AxisRole::Parallel, axis};
    return {reduction_ == Reduction::Largest ? AxisRole::Combined : AxisRole::Summed};
  }

  void lower(Lowering& node) const override {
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
      launch<Skeleton::ReduceRows>(node, kept.front().extent, reduced, std::span(kept).subspan(1));
    } else {
      launch<Skeleton::ReduceColumns>(node, reduced.front().extent, std::span(reduced).subspan(1),
                                      kept);
    }
  }

 private:
  using Loops = std::span<const Loop<1>>;

  template <Skeleton Over>
  void launch(Lowering& node, Index columns, Loops reduced, Loops kept) const {
    StridedRows<1> rows;
    const Index rows_per_group = add_row_axes(rows, reduced);
    const Domain domain{rows_per_group, columns, add_row_axes(rows, kept)};
    const auto with = [&]<class Combination>(Combination) {
      node.launch(
          Reduce<Over, Combination>{.operand = node.input(0).numbers(),
                                    .result = node.output().floats(),
                                    .rows = rows,
                                    .results_per_group = Over == Skeleton::ReduceRows ? columns : 1,
                                    .squares = reduction_ == Reduction::SumOfSquares},
          domain);
    };
    reduction_ == Reduction::Largest ? with(Largest()) : with(Sum());
  }

  Reduction reduction_;
};

Value reduce(Reduction reduction, Value x, const Axes& axes) {
  Shape shape = x.shape();
  for (const int axis : axes) shape = shape.with(axis, 1);
  if (shape == x.shape()) return reduction == Reduction::SumOfSquares ? square(x) : x;
  return x.graph().add(std::make_shared<ReduceOp>(reduction), {x}, shape);
}

}  // namespace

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
  return stop_gradient(reduce(Reduction::SumOfSquares, x, axes));
}

}  // namespace lockstep::inline graph
