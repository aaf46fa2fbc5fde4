#include "graph/ops/strided.h"

namespace lockstep {
namespace {

class ClearRoutine final : public Routine {
 public:
  ClearRoutine(void* address, Index bytes) : address_(address), bytes_(bytes) {}
  void enqueue(Stream& stream, void* /*workspace*/) override { stream.clear(address_, bytes_); }

 private:
  void* address_;
  Index bytes_;
};

}  // namespace

View::View(const Array& array, int rank) : start(array.floats()), strides(rank, 0) {
  const Shape& shape = array.shape();
  const std::vector<Index> own = lockstep::strides(shape, array.info.layout);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) strides[rank - shape.rank() + axis] = own[axis];
  }
}

View View::from(int axis, Index first) const {
  View result = *this;
  result.start += first * strides[axis];
  return result;
}

void launch_elementwise(Lowering& node, Function function, const Shape& shape,
                        const std::vector<View>& operands, const View& result) {
  if (shape.count() == 0) return;
  constexpr int kArrays = Elementwise::kMaxOperands + 1;
  Elementwise kernel{.function = function, .result = result.start};
  std::vector<Loop<kArrays>> loops(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    loops[axis].extent = shape[axis];
    loops[axis].strides[Elementwise::kResult] = result.strides[axis];
    for (std::size_t i = 0; i < operands.size(); ++i) {
      loops[axis].strides[i] = operands[i].strides[axis];
    }
  }
  for (std::size_t i = 0; i < operands.size(); ++i) kernel.operands[i] = operands[i].start;

  // Walk the result in memory order.
  std::ranges::sort(loops, {}, [](const auto& loop) { return loop.strides[Elementwise::kResult]; });
  loops = coalesce(loops);
  if (loops.empty()) loops.push_back({1, {}});
  kernel.rows.column_strides = loops.front().strides;
  const Index rows = add_row_axes<kArrays>(kernel.rows, std::span(loops).subspan(1));
  node.launch(kernel, {rows, loops.front().extent});
}

void launch_clear(Lowering& node, const Array& array) {
  node.call(std::make_unique<ClearRoutine>(array.address, array.info.bytes()));
}

}  // namespace lockstep
