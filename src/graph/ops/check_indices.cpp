#include "graph/ops/check_indices.h"

#include "core/exact_float.h"
#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class CheckIndicesOp final : public Op {
 public:
  explicit CheckIndicesOp(const CheckIndices& settings) : settings_(settings) {}

  bool keeps_layout() const override { return true; }
  bool modifies(int input) const override { return input > 0; }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                     int axis) const override {
    return {input == 0 ? AxisRole::Parallel : AxisRole::Unread, axis};
  }

  void lower(Lowering& node) const override {
    CheckIndices kernel = settings_;
    kernel.labels = node.input(0).floats();
    kernel.raised = node.input(1).floats();
    kernel.fault = node.input(2).floats();
    kernel.indices = node.output().floats();
    node.launch(kernel, {1, node.output().shape().count()});
  }

 private:
  CheckIndices settings_;
};

}  // namespace

Value check_indices(Value labels, Index limit, std::optional<int> ignored,
                    FractionalIndices fractions, int site, const FaultRecord& record) {
  const CheckIndices settings{
      .site = static_cast<float>(site),
      .limit = static_cast<float>(limit),
      .ignored = ignored ? at("ignore_label", [&] { return exact_float(*ignored); }) : NAN,
      .truncates = fractions == FractionalIndices::Truncated};
  return labels.graph().add(std::make_shared<CheckIndicesOp>(settings),
                            {labels, record.raised, record.detail}, labels.shape());
}

}  // namespace lockstep::inline graph
