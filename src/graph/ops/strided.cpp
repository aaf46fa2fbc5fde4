#include "graph/ops/strided.h"

#include "device/fusion.h"

namespace lockstep::inline graph {
namespace {

using ElementwiseLoop = Loop<Elementwise::kResult + 1>;

Fusion as_fusion(const Elementwise& kernel, std::vector<ElementwiseLoop> loops) {
  if (loops.size() == 1) loops.push_back({1, {}});
  Fusion fusion;
  for (const ElementwiseLoop& loop : loops) fusion.extents.push_back(loop.extent);
  const auto add_array = [&](TypedPointer start, int slot) {
    Fusion::Array& array = fusion.arrays.emplace_back(Fusion::Array{start});
    for (const ElementwiseLoop& loop : loops) array.strides.push_back(loop.strides[slot]);
    return static_cast<int>(fusion.arrays.size()) - 1;
  };
  for (int i = 0; i < operand_count(kernel.function); ++i)
    fusion.add({.kind = Instruction::Load, .array = add_array(kernel.operands[i], i)});
  const int result = fusion.add({Instruction::Apply, {0, 1, 2}, kernel.function});
  fusion.add({.kind = Instruction::Store,
              .operands = {result},
              .array = add_array(kernel.result, Elementwise::kResult)});
  return fusion;
}

}  // namespace

Indexing::Indexing(const ValueInfo& array, int rank) : strides(rank, 0) {
  const Shape& shape = array.shape;
  const std::vector<Index> own = lockstep::strides(shape, array.layout);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) strides[rank - shape.rank() + axis] = own[axis];
  }
}

Indexing Indexing::from(int axis, Index first) const {
  Indexing result = *this;
  result.offset += first * strides[axis];
  return result;
}

void launch_elementwise(Lowering& node, Function function, const Shape& shape,
                        const std::vector<View>& operands, const View& result) {
  if (shape.count() == 0) return;
  Elementwise kernel{.function = function, .result = result.start};
  for (int i = 0; i < std::ssize(operands); ++i) kernel.operands[i] = operands[i].start;
  std::vector<ElementwiseLoop> loops(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    loops[axis].extent = shape[axis];
    loops[axis].strides[Elementwise::kResult] = result.strides[axis];
    for (int i = 0; i < std::ssize(operands); ++i)
      loops[axis].strides[i] = operands[i].strides[axis];
  }

  // Walk the result in memory order.
  std::ranges::sort(loops, {}, [](const auto& loop) { return loop.strides.back(); });
  loops = coalesce(loops);
  if (loops.empty()) loops.push_back({1, {}});
  avoid_short_rows(loops);
  if (node.target().fuses && shape.count() >= kLeastElementsForOwnKernel &&
      std::ssize(loops) <= Fusion::kMostAxes)
    return node.call(node.target().device.plan(as_fusion(kernel, loops)));
  kernel.rows.column_strides = loops.front().strides;
  const Index rows = add_row_axes(kernel.rows, std::span<const ElementwiseLoop>(loops).subspan(1));
  node.launch(kernel, {rows, loops.front().extent});
}

}  // namespace lockstep::inline graph
