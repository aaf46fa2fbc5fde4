#include "graph/ops/take.h"

#include <limits>

#include "core/error.h"
#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

// The input is flat indices. The output has two rows of Picks, between which the rounds alternate,
// and the first row ends up sorted.
class SortPicksOp final : public Op {
 public:
  explicit SortPicksOp(Index slices) : slices_(slices) {}

  std::optional<Layout> layout() const override { return Layout::Plain; }

  void lower(Lowering& node) const override {
    const Index picks = node.input(0).shape().count();
    if (picks == 0) return;
    int rounds = 1;
    for (Index merged = MergePicks::kWays; merged < picks; merged *= MergePicks::kWays) ++rounds;
    MergePicks round{.geometry = {node.input(0).floats(), Divisor(picks), slices_},
                     .run_length = 1};
    while (rounds-- > 0) {
      round.merged = static_cast<Pick*>(node.output().address) + rounds % 2 * picks;
      node.launch(round, {1, picks});
      round.runs = round.merged;
      round.run_length *= MergePicks::kWays;
    }
  }

 private:
  Index slices_;
};

// take and add_by_index are each other's gradient.
class TakeOp final : public Op {
 public:
  // Only add_by_index has the last two, and the addend is optional.
  enum Input { kArray, kIndices, kSortedPicks, kAddend };

  TakeOp(int axis, bool adds) : axis_(axis), adds_(adds) {}

  bool adds() const { return adds_; }

  Values gradient(const Backward& node) const override {
    const Value dy = node.gradients[0];
    const Value indices = node.inputs[kIndices];
    return {adds_ ? take(dy, axis_, indices)
                  : add_by_index(dy, axis_, indices, node.inputs[kArray].shape()[axis_])};
  }

  std::optional<Layout> layout() const override { return Layout::Plain; }

  bool takes_half(int input) const override { return input == kArray && !adds_; }
  bool may_overwrite(int input) const override { return input == kAddend; }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                     int axis) const override {
    if (input != kArray) return AxisRole::parallel_if(!adds_, axis_);
    if (axis == axis_ && !adds_) return {AxisRole::Contracted};
    return AxisRole::parallel_if(axis != axis_, axis);
  }

  void lower(Lowering& node) const override {
    const DeviceTensor table = adds_ ? node.output() : node.input(kArray);
    const DeviceTensor picked = adds_ ? node.input(kArray) : node.output();
    const Index picks = picked.shape()[axis_];
    const TakeGeometry geometry{node.input(kIndices).floats(), Divisor(picks), table.shape()[axis_],
                                table.shape().count(axis_ + 1)};
    const Domain domain{table.shape().count(0, axis_) * picks, geometry.columns};
    if (!adds_) return node.launch(Take{{}, geometry, table.numbers(), picked.floats()}, domain);

    if (node.input_count() <= kAddend) {
      launch_clear(node, table);
    } else if (const void* addend = node.input(kAddend).address; addend != table.address) {
      launch_copy(node, table.address, addend, table.info.bytes());
    }
    if (picks == 0) return;
    const auto* sorted = static_cast<const Pick*>(node.input(kSortedPicks).address);
    node.launch(AddPicks{{}, geometry, sorted, picked.floats(), table.floats()}, domain);
  }

 private:
  int axis_;
  bool adds_;
};

}  // namespace

Value add_by_index(Value x, int axis, Value indices, Index slices) {
  const Index picks = indices.shape().count();
  if (picks > std::numeric_limits<std::int32_t>::max())
    fail("{} indices are too many for one lookup. Use a smaller batch.", picks);
  const Value sorted =
      x.graph().add(std::make_shared<SortPicksOp>(slices), {indices}, Shape{2, picks, 2});
  info(sorted).type = DataType::Int32;
  return x.graph().add(std::make_shared<TakeOp>(axis, true), {x, indices, sorted},
                       x.shape().with(axis, slices));
}

bool adds_picks_to_zeros(const Node& node) {
  const auto* op = node.as<TakeOp>();
  return op != nullptr && op->adds() && node.inputs.size() == TakeOp::kAddend;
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
