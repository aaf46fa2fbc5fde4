#include "graph/ops/collective.h"

#include <glog/logging.h>

#include <numeric>

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

void launch_all_reduce(Lowering& node, const DeviceTensor& source, const DeviceTensor& destination,
                       Channel channel, const std::string& subject = "") {
  node.exchange({.kind = Collective::Kind::AllReduce,
                 .source = source.address,
                 .destination = destination.address,
                 .count = destination.shape().count(),
                 .type = destination.info.type,
                 .channel = channel},
                "all-reduce", subject);
}

class AllReduceOp final : public Op {
 public:
  Values gradient(const Backward& node) const override { return {all_reduce(node.gradients[0])}; }

  bool is_collective() const override { return true; }

  // Fixed, because the layout that a rank would choose can depend on its shapes.
  std::optional<Layout> layout() const override { return Layout::Plain; }

  void lower(Lowering& node) const override {
    launch_all_reduce(node, node.input(0), node.output(), Channel::Inline);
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
    launch_all_reduce(node, joint, joint, Channel::Inline);
    copy_all(true);
  }
};

class BucketOp final : public Op {
 public:
  explicit BucketOp(std::string name) : name_(std::move(name)) {}

  bool modifies(int /*input*/) const override { return true; }
  bool is_collective() const override { return true; }

  void lower(Lowering& node) const override {
    launch_all_reduce(node, node.input(0), node.input(0), Channel::Background, name_);
  }

 private:
  std::string name_;
};

Value exchange_rows(Collective::Kind kind, Value x, const std::vector<Index>& rows_by_rank,
                    Index result_rows);

// An all-gather or a reduce-scatter along axis 0.
class RowExchangeOp final : public Op {
 public:
  RowExchangeOp(Collective::Kind kind, std::vector<Index> rows_by_rank)
      : kind_(kind), rows_by_rank_(std::move(rows_by_rank)) {}

  Values gradient(const Backward& node) const override {
    const auto transpose =
        gathers() ? Collective::Kind::ReduceScatter : Collective::Kind::AllGather;
    return {exchange_rows(transpose, node.gradients[0], rows_by_rank_, node.inputs[0].shape()[0])};
  }

  bool is_collective() const override { return true; }
  std::optional<Layout> layout() const override { return Layout::Plain; }

  void lower(Lowering& node) const override {
    const Shape& own_part = gathers() ? node.input(0).shape() : node.output().shape();
    CHECK_EQ(own_part[0], rows_by_rank_[node.target().group.rank()]);
    std::vector<Index> counts = rows_by_rank_;
    for (Index& count : counts) count *= own_part.count(1);
    node.exchange({.kind = kind_,
                   .source = node.input(0).address,
                   .destination = node.output().address,
                   .type = node.output().info.type,
                   .counts = std::move(counts)},
                  gathers() ? "all-gather" : "reduce-scatter", "");
  }

 private:
  bool gathers() const { return kind_ == Collective::Kind::AllGather; }

  Collective::Kind kind_;
  std::vector<Index> rows_by_rank_;
};

Value exchange_rows(Collective::Kind kind, Value x, const std::vector<Index>& rows_by_rank,
                    Index result_rows) {
  Graph& graph = x.graph();
  CHECK_EQ(std::ssize(rows_by_rank), graph.ranks());
  if (graph.ranks() == 1) return x;
  const ValueInfo output{.shape = x.shape().with(0, result_rows), .type = info(x).type};
  const Value result =
      graph.add(std::make_shared<RowExchangeOp>(kind, rows_by_rank), {x}, std::vector{output})[0];
  info(result).placement =
      kind == Collective::Kind::ReduceScatter ? Placement::Sharded : Placement::Replicated;
  return result;
}

}  // namespace

Value all_reduce(Value x) {
  Graph& graph = x.graph();
  if (graph.ranks() == 1) return x;
  const ValueInfo result{.shape = x.shape(), .type = info(x).type};
  const Value total = graph.add(std::make_shared<AllReduceOp>(), {x}, std::vector{result})[0];
  info(total).placement = Placement::Replicated;
  return total;
}

bool is_all_reduce(const Node& node) { return node.as<AllReduceOp>() != nullptr; }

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

Value all_gather(Value x, const std::vector<Index>& rows_by_rank) {
  return exchange_rows(Collective::Kind::AllGather, x, rows_by_rank,
                       std::reduce(rows_by_rank.begin(), rows_by_rank.end()));
}

Value reduce_scatter(Value x, const std::vector<Index>& rows_by_rank, int rank) {
  CHECK_EQ(x.shape()[0], std::reduce(rows_by_rank.begin(), rows_by_rank.end()));
  return exchange_rows(Collective::Kind::ReduceScatter, x, rows_by_rank, rows_by_rank[rank]);
}

Value all_reduce_slices(Value x) {
  return x.graph().add(std::make_shared<AllReduceOp>(), {x}, x.shape());
}

Value all_gather_slices(Value x, const std::vector<Index>& rows_by_rank) {
  return x.graph().add(std::make_shared<RowExchangeOp>(Collective::Kind::AllGather, rows_by_rank),
                       {x},
                       x.shape().with(0, std::reduce(rows_by_rank.begin(), rows_by_rank.end())));
}

}  // namespace lockstep::inline graph
