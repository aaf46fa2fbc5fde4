#include "graph/ops/sharding.h"

#include "graph/lowering.h"
#include "graph/ops/strided.h"

namespace lockstep::inline graph {
namespace {

// The start of this rank's share of a whole array.
void* own_share(const Lowering& node, const DeviceTensor& whole, Index room) {
  const Shares shares{whole.shape().count(), room};
  return (whole.numbers() + shares.first_of(node.target().group.rank())).address;
}

void exchange_shares(Lowering& node, Collective::Kind kind, const DeviceTensor& whole, void* share,
                     Index room, const std::string& subject) {
  const bool gathers = kind == Collective::Kind::AllGather;
  std::vector<Index> counts;
  for (int rank = 0; rank < node.target().group.size(); ++rank)
    counts.push_back(Shares{whole.shape().count(), room}.count_of(rank));
  node.exchange({.kind = kind,
                 .source = gathers ? share : whole.address,
                 .destination = gathers ? whole.address : share,
                 .type = whole.info.type,
                 .channel = Channel::Background,
                 .counts = std::move(counts)},
                gathers ? "all-gather" : "reduce-scatter", subject);
}

class GatherSharesOp final : public Op {
 public:
  explicit GatherSharesOp(Layout layout) : layout_(layout) {}

  bool is_collective() const override { return true; }
  std::optional<Layout> layout() const override { return layout_; }

  void lower(Lowering& node) const override {
    const DeviceTensor share = node.input(0);
    exchange_shares(node, Collective::Kind::AllGather, node.output(), share.address,
                    share.shape().count(), fmt::format("the weights of \"{}\"", node.name()));
  }

 private:
  Layout layout_;
};

class ExchangeSharesOp final : public Op {
 public:
  ExchangeSharesOp(Collective::Kind kind, Index room, std::string name)
      : kind_(kind), room_(room), name_(std::move(name)) {}

  bool modifies(int /*input*/) const override { return true; }
  bool is_collective() const override { return true; }

  void lower(Lowering& node) const override {
    const DeviceTensor whole = node.input(0);
    exchange_shares(node, kind_, whole, own_share(node, whole, room_), room_, name_);
  }

 private:
  Collective::Kind kind_;
  Index room_;
  std::string name_;
};

class StoreShareOp final : public Op {
 public:
  enum Input { kWhole, kShare };

  explicit StoreShareOp(bool accumulates) : accumulates_(accumulates) {}

  bool modifies(int input) const override { return input == kShare; }

  void lower(Lowering& node) const override {
    const DeviceTensor whole = node.input(kWhole), share = node.input(kShare);
    const Shares shares{whole.shape().count(), share.shape().count()};
    const Shape own{shares.count_of(node.target().group.rank())};
    const ValueInfo of_source{.shape = own, .type = whole.info.type}, of_destination{.shape = own};
    const View source({of_source, own_share(node, whole, shares.room)});
    const View destination({of_destination, share.address});
    accumulates_ ? launch_elementwise(node, Function::Add, own, {source, destination}, destination)
                 : launch_elementwise(node, Function::Copy, own, {source}, destination);
  }

 private:
  bool accumulates_;
};

void add_effect(std::shared_ptr<const Op> op, const Values& arrays) {
  arrays[0].graph().add(std::move(op), arrays, std::vector<ValueInfo>());
}

}  // namespace

Value gather_shares(Value share, const Shape& shape, Layout layout) {
  const ValueInfo whole{.shape = shape, .type = info(share).type, .layout = layout};
  return share.graph().add(std::make_shared<GatherSharesOp>(layout), {share},
                           std::vector{whole})[0];
}

void gather_shares_in_place(Value whole, const std::string& name) {
  const Index room = whole.shape().count() / whole.graph().ranks();
  add_effect(std::make_shared<ExchangeSharesOp>(Collective::Kind::AllGather, room, name), {whole});
}

void reduce_shares_in_place(Value whole, Index room, const std::string& name) {
  add_effect(std::make_shared<ExchangeSharesOp>(Collective::Kind::ReduceScatter, room, name),
             {whole});
}

void store_share(Value whole, Value share, bool accumulates) {
  add_effect(std::make_shared<StoreShareOp>(accumulates), {whole, share});
}

}  // namespace lockstep::inline graph
