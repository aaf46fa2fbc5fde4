#include "graph/ops/product.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {

Values FusedProductOp::gradient(const Backward& node) const {
  const Value y = node.outputs[0];
  Value dy = node.gradients[0];
  if (form_.ceiling != INFINITY) dy = where(greater(form_.ceiling, y), dy, 0);
  if (form_.relu) dy = where(y, dy, 0);
  Values gradients = product_->gradient({node.inputs, {y}, {dy}});
  if (form_.bias) {
    Axes others = axes_from(0, y);
    std::erase(others, y.shape().axis(*product_->bias_axis()));
    gradients.push_back(reshape(sum(dy, others), node.inputs[kBias].shape()));
  }
  if (form_.addend) gradients.push_back(dy);
  return gradients;
}

void FusedProductOp::lower(Lowering& node) const {
  product_->lower_with(
      node, {.bias = form_.bias ? node.input(kBias).floats() : nullptr,
             .addend = form_.addend ? node.input(node.input_count() - 1).numbers() : TypedPointer(),
             .relu = form_.relu,
             .ceiling = form_.ceiling});
}

}  // namespace lockstep::inline graph
