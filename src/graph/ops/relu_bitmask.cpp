#include "graph/ops/relu_bitmask.h"

#include <numeric>

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

// With one input, makes a mask. With two inputs, applies the second input as a mask to the first.
class MaskOp final : public Op {
 public:
  MaskOp(Layout layout, bool applies) : layout_(layout), applies_(applies) {}

  std::optional<Layout> layout() const override { return layout_; }
  bool takes_half(int input) const override { return input == 0; }
  bool passes_type(int input) const override { return applies_ && input == 0; }
  bool may_overwrite(int input) const override { return applies_ && input == 0; }

  void lower(Lowering& node) const override {
    const DeviceTensor mask = applies_ ? node.input(1) : node.output();
    auto* const bytes = static_cast<std::uint8_t*>(mask.address);
    const TypedPointer x = node.input(0).numbers();
    const Index columns = std::gcd(mask.shape().count(), Index{128});
    const Domain domain{mask.shape().count() / columns, columns};
    applies_ ? node.launch(ApplyMask{{}, bytes, x, node.output().numbers(), columns}, domain)
             : node.launch(MakeMask{{}, x, bytes, columns}, domain);
  }

 private:
  Layout layout_;
  bool applies_;
};

}  // namespace

// Shorter rows would not fill a pack.
bool is_maskable(const Shape& shape) {
  return shape.count() > 0 && shape.count() % (kMaskBits * 16) == 0;
}

Value positive_mask(Value x, Layout layout) {
  const ValueInfo mask{.shape = {x.shape().count() / kMaskBits}, .type = DataType::Byte};
  return x.graph().add(std::make_shared<MaskOp>(layout, false), {x}, std::vector{mask})[0];
}

Value masked(Value x, Value mask, Layout layout) {
  return x.graph().add(std::make_shared<MaskOp>(layout, true), {x, mask}, x.shape());
}

}  // namespace lockstep::inline graph
