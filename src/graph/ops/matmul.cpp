// The matrix product.
#include "core/error.h"
#include "graph/lowering.h"
#include "graph/ops/product.h"

namespace lockstep::inline graph {
namespace {

// Reshapes a batch of matrices into one matrix that has all their rows.
Value stacked_rows(Value x) {
  return reshape(x, {x.shape().count(0, x.shape().rank() - 1), x.shape()[-1]});
}

class MatmulOp final : public ProductOp {
 public:
  explicit MatmulOp(Transposes transposes) : transposes_(transposes) {}

  Values gradient(const Backward& node) const override {
    const Value a = node.inputs[0];
    const Value b = node.inputs[1];
    const Value dy = node.gradients[0];
    const auto [left, right] = transposes_;
    const auto like_b = [&](Value x) { return b.shape().rank() == 2 ? stacked_rows(x) : x; };
    return {left ? matmul(b, dy, {right, true}) : matmul(dy, b, {false, !right}),
            right ? matmul(like_b(dy), like_b(a), {true, left})
                  : matmul(like_b(a), like_b(dy), {!left, false})};
  }

  double multiply_adds(const Graph& graph, const Node& node) const override {
    return static_cast<double>(graph[node.outputs[0]].shape.count()) *
           static_cast<double>(depth(graph[node.inputs[0]].shape));
  }

  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override {
    const int rank = graph[node.inputs[input]].shape.rank();
    if (axis < rank - 2) return {AxisRole::Parallel, axis};
    // The left factor gives the result its rows, and the right one its columns.
    const bool is_last_kept = input == 0 ? transposes_.left : !transposes_.right;
    if ((axis == rank - 1) != is_last_kept) return {AxisRole::Contracted};
    return {AxisRole::Parallel, graph[node.outputs[0]].shape.rank() - 2 + input};
  }

  std::optional<Layout> layout() const override { return Layout::Plain; }
  std::optional<int> bias_axis() const override { return -1; }
  std::optional<Transposes> transposes() const override { return transposes_; }

  void lower_with(Lowering& node, const Epilogue& epilogue) const override {
    const DeviceTensor left = node.input(0), right = node.input(1), result = node.output();
    if (result.shape().count() == 0 || depth(left.shape()) == 0) return launch_clear(node, result);
    const Index batch = right.shape().count(0, right.shape().rank() - 2);
    const Index columns = result.shape()[-1];
    const Precision precision = node.precision_of(left);
    const bool is_wide = result.info.type != storage_of(precision);
    node.call(node.target().device.plan(
        MatrixProduct{.rows = result.shape().count() / (batch * columns),
                      .columns = columns,
                      .depth = depth(left.shape()),
                      .left = left.address,
                      .left_transposed = transposes_.left,
                      .right = right.address,
                      .right_transposed = transposes_.right,
                      .result = result.address,
                      .precision = precision,
                      .batch = batch,
                      .epilogue = epilogue,
                      .packed = node.packed_copies_of(right),
                      .wide = {node.is_wide(left), node.is_wide(right), is_wide},
                      .rounds_result = is_wide && result.info.gradient_of < 0,
                      .narrow_right = node.narrow_type(right)}));
  }

 private:
  Index depth(const Shape& left) const { return left[transposes_.left ? -2 : -1]; }

  Transposes transposes_;
};

}  // namespace

Value matmul(Value left, Value right, Transposes transposes) {
  const Shape& a = left.shape();
  const Shape& b = right.shape();
  const auto leading = [](const Shape& shape) { return shape.slice(0, shape.rank() - 2); };
  if (a.rank() < 2 || b.rank() < 2 || (b.rank() > 2 && leading(a) != leading(b)) ||
      a[transposes.left ? -2 : -1] != b[transposes.right ? -1 : -2]) {
    fail("matrices of {} and {} cannot be multiplied.", a, b);
  }
  if (transposes.left && a.rank() > b.rank()) right = broadcast(right, leading(a).joined(b));
  return left.graph().add(
      std::make_shared<MatmulOp>(transposes), {left, right},
      leading(a).joined({a[transposes.left ? -1 : -2], b[transposes.right ? -2 : -1]}));
}

}  // namespace lockstep::inline graph
