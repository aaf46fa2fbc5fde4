// The two passes for weights that layers cannot read as they are stored. Each makes a readable copy
// shortly before its readers, and makes it again for the backward pass, so that the memory plan
// holds only a few at a time.
#include <map>
#include <set>

#include "graph/ops/elementwise.h"
#include "graph/ops/linear_cross_entropy.h"
#include "graph/ops/sharding.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// Takes the views of some external values out of a graph, and makes them again of other values.
class WeightViews {
 public:
  WeightViews(Graph& graph, const std::function<bool(ValueId)>& is_chosen)
      : graph_(graph), weights_(viewed_values(graph)) {
    for (ValueId& id : weights_) {
      if (graph[id].storage != Storage::External || !is_chosen(id)) id = kNone;
    }
    std::erase_if(graph.nodes, [&](const Node& node) {
      return node.op->is_view() && weights_of(node.outputs[0]) &&
             views_.emplace(node.outputs[0], node).second;
    });
  }

  // The chosen value that `id` is, or is a view of.
  std::optional<ValueId> weights_of(ValueId id) const {
    return id < std::ssize(weights_) && weights_[id] != kNone ? std::optional(weights_[id])
                                                              : std::nullopt;
  }

  // Appends the views that make of `copy` what `id` is of its weights.
  ValueId view_like(ValueId id, ValueId copy) {
    if (!views_.contains(id)) return copy;
    const Node& view = views_.at(id);
    Values inputs = graph_.values(view.inputs);
    inputs[0] = graph_.value(view_like(view.inputs[0], copy));
    const Value result = graph_.add(view.op, inputs, graph_[id].shape);
    info(result).type = graph_[copy].type;
    return result.id();
  }

 private:
  static constexpr ValueId kNone = -1;

  Graph& graph_;
  std::vector<ValueId> weights_;
  std::map<ValueId, Node> views_;  // By their outputs.
};

// The rows of all its matrices, or nothing unless the node multiplies matrices.
std::optional<Index> rows_of_product(const Graph& graph, const Node& node) {
  if (node.as<LinearCrossEntropyOp>() != nullptr)
    return graph[node.inputs[LinearCrossEntropyOp::kLabels]].shape.count();
  const ProductOp* const product = product_of(node);
  if (product == nullptr || !product->transposes()) return std::nullopt;
  const Shape& result = graph[node.outputs[0]].shape;
  return result.count(0, result.rank() - 1);
}

// The forward or the backward pass of a block of layers.
using Visit = std::pair<int, bool>;

class WeightGathering {
 public:
  WeightGathering(Graph& graph, const ShardedWeights& sharded, bool recomputes)
      : graph_(graph),
        sharded_(sharded),
        views_(graph, [&](ValueId id) { return sharded.rooms.contains(id); }) {
    std::set<Visit> seen;
    for (const Node& node : graph.nodes) {
      if (seen.insert(visit_of(node)).second) order_.push_back(visit_of(node));
      for (const ValueId input : node.inputs) {
        const std::optional<ValueId> weights = views_.weights_of(input);
        if (!weights) continue;
        readers_[visit_of(node)].emplace(*weights, node.origin);
        if (recomputes) readers_[{visit_of(node).first, true}].emplace(*weights, node.origin);
      }
    }
    std::erase_if(order_, [&](const Visit& visit) { return !readers_.contains(visit); });
  }

  void run() {
    std::size_t started = 0;
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const Visit visit = visit_of(node);
      if (started < order_.size() && visit == order_[started]) {
        if (started == 0) gather(0);
        if (++started < order_.size()) gather(started);
      }
      graph_.origin = node.origin;
      for (ValueId& input : node.inputs) {
        const std::optional<ValueId> weights = views_.weights_of(input);
        if (weights) input = views_.view_like(input, gathered_.at(visit).at(*weights));
      }
      graph_.nodes.push_back(std::move(node));
    }
    graph_.origin = {};
  }

 private:
  Visit visit_of(const Node& node) const {
    return {node.origin.layer >= 0 ? sharded_.blocks[node.origin.layer] : -1, node.origin.backward};
  }

  // Weights that the visit before has too stay, as those of the last block do when backward starts.
  void gather(std::size_t number) {
    std::map<ValueId, ValueId>& own = gathered_[order_[number]];
    for (const auto& [weights, reader] : readers_.at(order_[number])) {
      if (number > 0 && gathered_.at(order_[number - 1]).contains(weights)) {
        own[weights] = gathered_.at(order_[number - 1]).at(weights);
        continue;
      }
      const ValueInfo whole = graph_[weights];
      const Value share = graph_.declare({.shape = {sharded_.rooms.at(weights)},
                                          .type = whole.type,
                                          .storage = Storage::External,
                                          .address = whole.address});
      graph_.origin = {reader.layer, order_[number].second};
      own[weights] = gather_shares(share, whole.shape, whole.layout).id();
      graph_.nodes.back().stream_id = StreamId::Background;
    }
  }

  Graph& graph_;
  const ShardedWeights& sharded_;
  WeightViews views_;
  std::vector<Visit> order_;                              // Of those that read sharded weights.
  std::map<Visit, std::map<ValueId, Origin>> readers_;    // The first of each of its weights.
  std::map<Visit, std::map<ValueId, ValueId>> gathered_;  // The whole copies of its weights.
};

}  // namespace

void widen_weights(Graph& graph, const std::function<bool(DataType, Index rows)>& product_widens) {
  WeightViews views(graph, [&](ValueId id) { return is_half(graph[id].type); });
  const auto copy = std::make_shared<ElementwiseOp>(Function::Copy);
  for (Node& node : std::exchange(graph.nodes, {})) {
    graph.origin = node.origin;
    const std::optional<Index> rows = rows_of_product(graph, node);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      std::optional<ValueId> weights = views.weights_of(node.inputs[i]);
      if (!weights) continue;
      const bool takes_narrow = node.op->is_matmul_operand(i)
                                    ? i == 1 && rows && product_widens(graph[*weights].type, *rows)
                                    : node.op->takes_half(i);
      if (!takes_narrow)
        weights = graph.add(copy, {graph.value(*weights)}, graph[*weights].shape).id();
      node.inputs[i] = views.view_like(node.inputs[i], *weights);
    }
    graph.nodes.push_back(std::move(node));
  }
  graph.origin = {};
}

void gather_weights(Graph& graph, const ShardedWeights& sharded, bool recomputes) {
  WeightGathering(graph, sharded, recomputes).run();
}

}  // namespace lockstep::inline graph
