#include "graph/ops/cast.h"

#include <glog/logging.h>

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class CastOp final : public Op {
 public:
  enum Input { kIntegers, kRaised, kDetail };

  explicit CastOp(int site) : site_(site) {}

  bool keeps_layout() const override { return true; }
  bool modifies(int input) const override { return input != kIntegers; }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                     int axis) const override {
    return {input == kIntegers ? AxisRole::Parallel : AxisRole::Unread, axis};
  }

  void lower(Lowering& node) const override {
    const DeviceTensor operand = node.input(kIntegers);
    const bool are_bytes = operand.info.type == DataType::Byte;
    node.launch(
        Cast{.bytes = are_bytes ? static_cast<const std::uint8_t*>(operand.address) : nullptr,
             .integers = are_bytes ? nullptr : static_cast<const std::int32_t*>(operand.address),
             .result = node.output().floats(),
             .raised = node.input(kRaised).floats(),
             .fault_site = node.input(kDetail).floats(),
             .refused = static_cast<std::int32_t*>(node.input(kDetail).address) + 1,
             .site = static_cast<float>(site_)},
        {1, operand.shape().count()});
  }

 private:
  int site_;
};

}  // namespace

Value cast(Value integers, int site, const FaultRecord& record) {
  CHECK(info(integers).type == DataType::Int32 || info(integers).type == DataType::Byte);
  return integers.graph().add(std::make_shared<CastOp>(site),
                              {integers, record.raised, record.detail}, integers.shape());
}

}  // namespace lockstep::inline graph
