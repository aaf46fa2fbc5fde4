// Activation checkpointing. The forward pass is cut into segments. Values within a segment that the
// backward pass needs are dropped, and are recomputed from the segment's inputs when the backward
// pass reaches the segment.
#include <algorithm>
#include <numeric>
#include <span>

#include "graph/ops/elementwise.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// A segment holds between 1 / kParts and 2 / kParts of the data that the backward pass needs.
constexpr Index kParts = 14;
// This share of that data is kept anyway: the values that took the most arithmetic for their size.
constexpr double kCostlyShare = 0.15;

class Recomputation {
 public:
  Recomputation(Graph& graph, std::span<const int> blocks)
      : graph_(graph),
        is_modified_(modified_values(graph)),
        nodes_(std::exchange(graph.nodes, {})),
        forward_(static_cast<int>(std::ranges::find(nodes_, true, is_backward) - nodes_.begin())),
        producers_(graph.value_count(), -1),
        last_forward_readers_(graph.value_count(), -1),
        is_needed_(graph.value_count()),
        leaves_block_(graph.value_count()),
        stand_ins_(graph.value_count()) {
    std::iota(stand_ins_.begin(), stand_ins_.end(), 0);
    const auto block_of = [&](const Node& node) {
      return node.origin.layer >= 0 ? blocks[node.origin.layer] : -1;
    };
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      const Node& node = nodes_[i];
      for (const ValueId input : node.inputs) {
        if (!blocks.empty() && producers_[input] >= 0 &&
            block_of(nodes_[producers_[input]]) != block_of(node))
          leaves_block_[input] = true;
        if (i < forward_) last_forward_readers_[input] = i;
        if (i >= forward_) is_needed_[input] = true;
      }
      for (const ValueId output : node.outputs) producers_[output] = i < forward_ ? i : -1;
    }
  }

  void drop_segments() {
    Index total = 0;
    for (int i = 0; i < forward_; ++i) total += needed_bytes(i);
    if (total == 0) return;
    const std::vector<bool> is_costly = costly_nodes(total);
    int node = 0;
    for (const int end : cuts(total)) {  // The last segment is needed at once.
      for (; node < end; ++node) {
        if (is_costly[node] || !can_repeat(nodes_[node])) continue;
        for (const ValueId id : nodes_[node].outputs) {
          if (last_forward_readers_[id] < end && !leaves_block_[id]) stand_ins_[id] = kDropped;
        }
      }
    }
  }

  void drop_maps() {
    // By value: the elements that would have to be kept for it, beyond those that are kept anyway.
    // Counted in bytes, sums of 16-bit terms would all go, and all come back at once.
    std::vector<Index> costs(graph_.value_count());
    for (const Node& node : std::span(nodes_).first(forward_)) {
      const bool is_map = (node.as<MapOp>() != nullptr || node.op->is_view()) && can_repeat(node);
      Index of_inputs = 0;
      for (const ValueId input : node.inputs) of_inputs += costs[input];
      if (node.op->is_view()) of_inputs = costs[node.inputs[0]];
      for (const ValueId id : node.outputs) {
        const Index own = graph_[id].shape.count();
        if (is_map && (2 * of_inputs <= own || node.op->is_view())) stand_ins_[id] = kDropped;
        costs[id] = is_needed_[id] ? 0 : stand_ins_[id] == kDropped ? of_inputs : own;
      }
    }
  }

  void rewrite() {
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      Node node = nodes_[i];
      for (ValueId& input : node.inputs) input = i < forward_ ? input : available(input);
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  static constexpr ValueId kDropped = -1;

  static bool is_backward(const Node& node) { return node.origin.backward; }

  Index needed_bytes(int node) const {
    Index bytes = 0;
    for (const ValueId id : nodes_[node].outputs) bytes += is_needed_[id] ? graph_[id].bytes() : 0;
    return bytes;
  }

  // Returns the first node of each segment after the first. Each cut is where the least data
  // crosses.
  std::vector<int> cuts(Index total) const {
    std::vector<Index> crossing(forward_ + 1);
    for (ValueId id = 0; id < std::ssize(producers_); ++id) {
      if (producers_[id] < 0 || last_forward_readers_[id] < 0) continue;
      crossing[producers_[id] + 1] += graph_[id].bytes();
      crossing[last_forward_readers_[id] + 1] -= graph_[id].bytes();
    }
    std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
    std::vector<int> starts;
    int best = -1;
    Index held = 0;
    for (int node = 0; node < forward_; ++node) {
      if (held * kParts >= total && (best < 0 || crossing[node] <= crossing[best])) best = node;
      held += needed_bytes(node);
      if (best < 0 || held * kParts <= 2 * total) continue;
      starts.push_back(best);
      node = std::exchange(best, -1) - 1;
      held = 0;
    }
    return starts;
  }

  std::vector<bool> costly_nodes(Index total) const {
    std::vector<std::pair<double, int>> by_cost;
    for (int i = 0; i < forward_; ++i) {
      const double work = nodes_[i].op->multiply_adds(graph_, nodes_[i]);
      if (work > 0)
        by_cost.emplace_back(work / static_cast<double>(graph_[nodes_[i].outputs[0]].bytes()), i);
    }
    std::ranges::sort(by_cost, std::greater());
    std::vector<bool> is_costly(forward_);
    double room = kCostlyShare * static_cast<double>(total);
    for (const auto& [cost, node] : by_cost) {
      room -= static_cast<double>(graph_[nodes_[node].outputs[0]].bytes());
      is_costly[node] = room >= 0;
    }
    return is_costly;
  }

  // Batch statistics come from nodes with side effects, so they are kept and not recomputed.
  bool can_repeat(const Node& node) const {
    return !node.has_effect() && !node.op->is_collective() &&
           std::ranges::none_of(node.inputs, [&](ValueId id) { return is_modified_[id]; }) &&
           graph_[node.outputs[0]].type != DataType::Float64;
  }

  // Iterative, since an unrolled sequence is a chain too long for recursion.
  ValueId available(ValueId id) {
    const auto is_dropped = [&](ValueId value) { return stand_ins_[value] == kDropped; };
    for (std::vector wanted{id}; !wanted.empty();) {
      if (!is_dropped(wanted.back())) {
        wanted.pop_back();
        continue;
      }
      const Node& node = nodes_[producers_[wanted.back()]];
      const std::size_t before = wanted.size();
      std::copy_if(node.inputs.rbegin(), node.inputs.rend(), std::back_inserter(wanted),
                   is_dropped);
      if (wanted.size() == before) repeat(node);
    }
    return stand_ins_[id];
  }

  void repeat(Node again) {
    again.origin.backward = true;
    for (ValueId& input : again.inputs) input = stand_ins_[input];
    for (ValueId& output : again.outputs) {
      const ValueId original = std::exchange(output, graph_.declare(graph_[output]).id());
      if (stand_ins_[original] == kDropped) stand_ins_[original] = output;
    }
    graph_.nodes.push_back(std::move(again));
  }

  Graph& graph_;
  std::vector<bool> is_modified_;  // By value.
  std::vector<Node> nodes_;
  int forward_;  // The number of forward nodes.
  // The following vectors are indexed by value.
  std::vector<int> producers_;
  std::vector<int> last_forward_readers_;
  std::vector<bool> is_needed_;
  std::vector<bool> leaves_block_;
  std::vector<ValueId> stand_ins_;  // What the backward pass reads in place of each value.
};

}  // namespace

void recompute(Graph& graph, std::span<const int> blocks) {
  Recomputation recomputation(graph, blocks);
  recomputation.drop_segments();
  recomputation.rewrite();
}

void recompute_maps(Graph& graph) {
  Recomputation recomputation(graph, {});
  recomputation.drop_maps();
  recomputation.rewrite();
}

}  // namespace lockstep::inline graph
