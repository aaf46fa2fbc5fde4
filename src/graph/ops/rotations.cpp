#include "graph/ops/rotations.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class RotationsOp final : public Op {
 public:
  enum Input { kPositions, kFrequencies };

  explicit RotationsOp(float magnitude) : magnitude_(magnitude) {}

  std::optional<Layout> layout() const override { return Layout::Plain; }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                     int axis) const override {
    return AxisRole::parallel_if(input == kPositions, axis);
  }

  void lower(Lowering& node) const override {
    const Index pairs = node.input(kFrequencies).shape().count();
    node.launch(Rotations{.positions = node.input(kPositions).floats(),
                          .frequencies = node.input(kFrequencies).floats(),
                          .table = node.output().floats(),
                          .pairs = pairs,
                          .magnitude = magnitude_},
                {node.input(kPositions).shape().count(), pairs});
  }

 private:
  float magnitude_;
};

}  // namespace

Value rotations(Value positions, Value frequencies, float magnitude) {
  return positions.graph().add(std::make_shared<RotationsOp>(magnitude), {positions, frequencies},
                               positions.shape().joined({2, 2, frequencies.shape().count()}));
}

}  // namespace lockstep::inline graph
