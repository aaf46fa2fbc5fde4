#include "graph/ops/fused.h"

#include <algorithm>

#include "graph/lowering.h"

namespace lockstep::inline graph {

bool FusedKernel::takes_in_order(ValueId value) const {
  return std::ranges::all_of(
      arrays, [&](const Array& array) { return array.value != value || array.is_in_order; });
}

void FusedOp::lower(Lowering& node) const {
  Fusion fusion = kernel_.fusion;
  for (std::size_t i = 0; i < fusion.arrays.size(); ++i) {
    const FusedKernel::Array& array = kernel_.arrays[i];
    fusion.arrays[i].start = node.tensor(array.value).numbers() + array.offset;
  }
  Device& device = node.target().device;
  if (!product_) return node.call(device.plan(fusion));

  std::vector<std::unique_ptr<Routine>> routines = node.lower_part(*product_);
  routines.back() = device.plan_epilogue(std::move(routines.back()), fusion);
  for (std::unique_ptr<Routine>& routine : routines) node.call(std::move(routine));
}

bool FusedOp::may_overwrite(int input) const {
  return !product_ && kernel_.takes_in_order(kernel_.inputs[input]) &&
         kernel_.takes_in_order(kernel_.outputs[0]);
}

double FusedOp::multiply_adds(const Graph& graph, const Node& /*node*/) const {
  return product_ ? product_->op->multiply_adds(graph, *product_) : 0;
}

}  // namespace lockstep::inline graph
