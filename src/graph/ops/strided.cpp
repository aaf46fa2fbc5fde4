#include "graph/ops/strided.h"

namespace lockstep::inline graph {
namespace {

// `place_of` maps an operand's index to its slot in the kernel.
template <class Map>
void launch_strided(Lowering& node, Map kernel, const Shape& shape,
                    const std::vector<View>& operands, const View& result, const auto& place_of) {
  if (shape.count() == 0) return;
  constexpr int kResult = decltype(kernel.arrays)::kResult;
  std::vector<Loop<kResult + 1>> loops(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    loops[axis].extent = shape[axis];
    loops[axis].strides[kResult] = result.strides[axis];
    for (int i = 0; i < std::ssize(operands); ++i)
      loops[axis].strides[place_of(i)] = operands[i].strides[axis];
  }
  for (int i = 0; i < std::ssize(operands); ++i)
    kernel.arrays.operands[place_of(i)] = operands[i].start;
  kernel.arrays.result = result.start;

  // Walk the result in memory order.
  std::ranges::sort(loops, {}, [](const auto& loop) { return loop.strides[kResult]; });
  loops = coalesce(loops);
  if (loops.empty()) loops.push_back({1, {}});
  // A row as short as an image's three channels would cost more to set up than to compute.
  if (loops.size() > 1 && loops[0].extent < 4 && loops[1].extent >= 64)
    std::swap(loops[0], loops[1]);
  kernel.arrays.rows.column_strides = loops.front().strides;
  const Index rows = add_row_axes<kResult + 1>(kernel.arrays.rows, std::span(loops).subspan(1));
  node.launch(kernel, {rows, loops.front().extent});
}

}  // namespace

View::View(const DeviceTensor& array, int rank) : start(array.numbers()), strides(rank, 0) {
  const Shape& shape = array.shape();
  const std::vector<Index> own = lockstep::strides(shape, array.info.layout);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) strides[rank - shape.rank() + axis] = own[axis];
  }
}

View View::from(int axis, Index first) const {
  View result = *this;
  result.start = start + first * strides[axis];
  return result;
}

void launch_elementwise(Lowering& node, Function function, const Shape& shape,
                        const std::vector<View>& operands, const View& result) {
  launch_strided(node, Elementwise{.function = function}, shape, operands, result, std::identity());
}

void launch_elementwise_pair(Lowering& node, ElementwisePair kernel, const Shape& shape,
                             const std::vector<View>& operands, const View& result) {
  launch_strided(node, kernel, shape, operands, result, [&](int operand) {
    const int of_second = operand - operand_count(kernel.first);
    return of_second < 0 ? operand : 3 + of_second + (of_second >= kernel.link ? 1 : 0);
  });
}

}  // namespace lockstep::inline graph
