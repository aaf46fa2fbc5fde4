#include "graph/ops/collective.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

void launch_all_reduce(Lowering& node, const DeviceTensor& destination, Channel channel,
                       const std::string& subject = "") {
  node.all_reduce({node.input(0).address, destination.address, destination.shape().count(),
                   destination.info.type, channel},
                  subject);
}

class AllReduceOp final : public Op {
 public:
  Values gradient(const Backward& node) const override { return {all_reduce(node.gradients[0])}; }

  bool is_collective() const override { return true; }

  // Fixed, because the layout that a rank would choose can depend on its shapes.
  std::optional<Layout> layout() const override { return Layout::Plain; }

  void lower(Lowering& node) const override {
    launch_all_reduce(node, node.output(), Channel::Inline);
  }
};

// Its last output is where all the others travel, end to end.
class JointAllReduceOp final : public Op {
 public:
  bool is_collective() const override { return true; }
  std::optional<Layout> layout() const override { return Layout::Plain; }

  void lower(Lowering& node) const override {
    const DeviceTensor joint = node.output(node.input_count());
    const auto copy_all = [&](bool outward) {
      auto* place = static_cast<std::byte*>(joint.address);
      for (int i = 0; i < node.input_count(); place += node.input(i++).info.bytes()) {
        outward ? launch_copy(node, node.output(i).address, place, node.input(i).info.bytes())
                : launch_copy(node, place, node.input(i).address, node.input(i).info.bytes());
      }
    };
    copy_all(false);
    node.all_reduce(
        {joint.address, joint.address, joint.shape().count(), joint.info.type, Channel::Inline},
        "");
    copy_all(true);
  }
};

class BucketOp final : public Op {
 public:
  explicit BucketOp(std::string name) : name_(std::move(name)) {}

  bool modifies(int /*input*/) const override { return true; }
  bool is_collective() const override { return true; }

  void lower(Lowering& node) const override {
    launch_all_reduce(node, node.input(0), Channel::Background, name_);
  }

 private:
  std::string name_;
};

}  // namespace

Value all_reduce(Value x) {
  Graph& graph = x.graph();
  if (graph.ranks() == 1) return x;
  const ValueInfo result{.shape = x.shape(), .type = info(x).type};
  const Value total = graph.add(std::make_shared<AllReduceOp>(), {x}, std::vector{result})[0];
  info(total).per_rank = false;
  return total;
}

void all_reduce_together(const Values& operands, const Values& totals) {
  Graph& graph = totals[0].graph();
  Index count = 0;
  for (const Value total : totals) count += total.shape().count();
  graph.add(std::make_shared<JointAllReduceOp>(), operands,
            std::vector{ValueInfo{.shape = {count}, .type = info(totals[0]).type}});
  std::vector<ValueId>& outputs = graph.nodes.back().outputs;
  for (const Value total : totals) outputs.insert(outputs.end() - 1, total.id());
}

void all_reduce_in_place(Value bucket, const std::string& name) {
  bucket.graph().add(std::make_shared<BucketOp>(name), {bucket}, std::vector<ValueInfo>());
}

}  // namespace lockstep::inline graph
