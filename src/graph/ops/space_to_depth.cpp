#include "graph/ops/space_to_depth.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class SpaceToDepthOp final : public ChannelsLastOp {
 public:
  SpaceToDepthOp(Blocks blocks, bool is_inverse)
      : blocks_(std::move(blocks)), is_inverse_(is_inverse) {}

  Values gradient(const Backward& node) const override {
    const Value x = node.inputs[0];
    return {x.graph().add(std::make_shared<SpaceToDepthOp>(blocks_, !is_inverse_),
                          {node.gradients[0]}, x.shape())};
  }

  bool takes_half(int /*input*/) const override { return true; }

  void lower(Lowering& node) const override {
    const DeviceTensor space = is_inverse_ ? node.output() : node.input(0);
    const DeviceTensor depth = is_inverse_ ? node.input(0) : node.output();
    SpaceToDepth kernel{{}, {}, space.numbers(), depth.numbers(), depth.shape()[1], is_inverse_};
    const auto axes = std::span(kernel.axes).last(blocks_.size.size());
    for (int i = 0; i < std::ssize(axes); ++i) {
      const Index unit = i + 1 == std::ssize(axes) ? space.shape()[1] : 1;
      axes[i] = {Divisor(depth.shape()[2 + i]), Divisor(blocks_.size[i] * unit),
                 space.shape()[2 + i] * unit, blocks_.pad[i] * unit};
    }
    if (is_inverse_) launch_clear(node, space);
    node.launch(kernel, by_channel(depth.shape()));
  }

 private:
  Blocks blocks_;
  bool is_inverse_;
};

}  // namespace

Value space_to_depth(Value x, const Blocks& blocks, const Shape& result, DataType type) {
  return x.graph().add(std::make_shared<SpaceToDepthOp>(blocks, false), {x},
                       std::vector{ValueInfo{.shape = result, .type = type}})[0];
}

}  // namespace lockstep::inline graph
