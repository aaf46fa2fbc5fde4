#include "graph/passes/plan_memory.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/portable.h"
#include "device/device.h"
#include "graph/ops/store.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// Allocates from the best-fitting gap, or else from the end of the arena.
class BestFitAllocator {
 public:
  Index peak() const { return peak_; }

  Index allocate(Index bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      peak_ = std::max(peak_, top_ += bytes);
      return top_ - bytes;
    }
    const auto [size, offset] = *best;
    remove(by_offset_.find(offset));
    if (size > bytes) insert(offset + bytes, size - bytes);
    return offset;
  }

  void release(Index offset, Index bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += remove(after);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      if (--before; before->first + before->second == offset) {
        offset = before->first;
        bytes += remove(before);
      }
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      insert(offset, bytes);
    }
  }

 private:
  void insert(Index offset, Index bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  Index remove(std::map<Index, Index>::iterator gap) {
    const Index bytes = gap->second;
    by_size_.erase({bytes, gap->first});
    by_offset_.erase(gap);
    return bytes;
  }

  std::map<Index, Index> by_offset_;
  std::set<std::pair<Index, Index>> by_size_;
  Index top_ = 0;
  Index peak_ = 0;
};

// Allocates the memory of the same size that was released last, or else from the end of the arena.
class SameSizeAllocator {
 public:
  Index peak() const { return top_; }

  Index allocate(Index bytes) {
    std::vector<Index>& released = released_[bytes];
    if (released.empty()) return std::exchange(top_, top_ + bytes);
    const Index offset = released.back();
    released.pop_back();
    return offset;
  }

  void release(Index offset, Index bytes) { released_[bytes].push_back(offset); }

 private:
  std::map<Index, std::vector<Index>> released_;  // By size.
  Index top_ = 0;
};

class Planner {
 public:
  explicit Planner(const Graph& graph)
      : graph_(graph),
        homes_(viewed_values(graph)),
        last_use_(graph.value_count(), -1),
        uses_(graph.value_count()) {
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      const Node& node = graph.nodes[i];
      for (const ValueId id : node.inputs) ++uses_[home(id)];
      for (const ValueId id : node.inputs) last_use_[home(id)] = i;
      for (const ValueId id : node.outputs) last_use_[home(id)] = i;
    }
  }

  // If a value is stored and never read again, computes it directly in the store's destination.
  void elide_stores() {
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
      const Node& node = graph_.nodes[i];
      const auto* store = node.as<StoreOp>();
      if (store == nullptr || store->mode() != StoreMode::Assign) continue;
      const ValueId source = node.inputs[StoreOp::kSource];
      const ValueId destination = node.inputs[StoreOp::kDestination];
      // Nothing reads a temporary value before it is stored.
      const bool is_free =
          uses_[destination] == 1 || graph_[destination].storage == Storage::Temporary;
      if (dies_at(source, i) && alike(source, destination) && is_free) {
        homes_[home(source)] = destination;
      }
    }
  }

  // Whether the node also reads this operand's memory through a view, or in a role that needs it
  // intact.
  bool reads_otherwise(const Node& node, ValueId operand) {
    for (int k = 0; k < std::ssize(node.inputs); ++k) {
      const ValueId other = node.inputs[k];
      if (home(other) == home(operand) && (other != operand || !node.op->may_overwrite(k)))
        return true;
    }
    return false;
  }

  // Lets a result reuse the memory of an operand that no later node reads. If the result is
  // computed in a store's destination, so is that operand.
  void work_in_place() {
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
      const Node& node = graph_.nodes[i];
      if (node.outputs.empty()) continue;
      const ValueId output = node.outputs[0];
      for (int k = 0; k < std::ssize(node.inputs); ++k) {
        const ValueId input = node.inputs[k];
        if (node.op->may_overwrite(k) && dies_at(input, i) && alike(input, output) &&
            !reads_otherwise(node, input)) {
          if (home(output) != output) {
            homes_[home(input)] = home(output);
          } else {
            last_use_[home(input)] = last_use_[output];
            homes_[output] = home(input);
          }
          break;
        }
      }
    }
  }

  MemoryPlan place(auto arena, bool reuse) {
    MemoryPlan plan{.offsets = std::vector<Index>(homes_.size())};
    std::vector<std::vector<ValueId>> dying(graph_.nodes.size());
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      plan.homes.push_back(home(id));
      const bool is_unused_constant = last_use_[id] < 0 && graph_[id].is_constant();
      if (graph_[id].storage == Storage::Persistent && !is_unused_constant) {
        plan.offsets[id] =
            std::exchange(plan.persistent_bytes, plan.persistent_bytes + footprint(id));
      } else if (is_unused_constant) {
        plan.offsets[id] = -1;
      } else if (owns_scratch(id) && last_use_[id] >= 0 && reuse) {
        dying[last_use_[id]].push_back(id);
      }
    }
    std::vector<bool> is_placed(homes_.size());
    const auto place_home = [&](ValueId id) {
      if (!owns_scratch(home(id)) || is_placed[home(id)]) return;
      is_placed[home(id)] = true;
      plan.offsets[home(id)] = arena.allocate(footprint(home(id)));
    };
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      std::ranges::for_each(graph_.nodes[i].inputs, place_home);
      std::ranges::for_each(graph_.nodes[i].outputs, place_home);
      for (const ValueId id : dying[i]) arena.release(plan.offsets[id], footprint(id));
    }
    plan.scratch_bytes = arena.peak();
    return plan;
  }

 private:
  ValueId home(ValueId id) const {
    while (homes_[id] != id) id = homes_[id];
    return id;
  }

  bool owns_transient(ValueId id) const {
    return homes_[id] == id && graph_[id].storage == Storage::Transient;
  }

  bool owns_scratch(ValueId id) const {
    return owns_transient(id) || graph_[id].storage == Storage::Temporary;
  }

  bool dies_at(ValueId id, int node) const {
    return owns_transient(home(id)) && last_use_[home(id)] == node;
  }

  bool alike(ValueId a, ValueId b) const {
    return graph_[a].shape == graph_[b].shape && graph_[a].type == graph_[b].type &&
           graph_[a].has_layout(graph_[b].layout);
  }

  Index footprint(ValueId id) const {
    return round_up(std::max<Index>(graph_[id].bytes(), 1), kAlignment);
  }

  const Graph& graph_;
  std::vector<ValueId> homes_;
  std::vector<int> last_use_;  // Indexed by home, like the counts of uses.
  std::vector<int> uses_;
};

}  // namespace

MemoryPlan plan_memory(const Graph& graph, bool reuse, Index cached_bytes) {
  Planner planner(graph);
  if (reuse) {
    planner.elide_stores();
    planner.work_in_place();
  }
  if (cached_bytes > 0) {
    MemoryPlan plan = planner.place(SameSizeAllocator(), reuse);
    if (plan.scratch_bytes <= cached_bytes) return plan;
  }
  return planner.place(BestFitAllocator(), reuse);
}

}  // namespace lockstep::inline graph
