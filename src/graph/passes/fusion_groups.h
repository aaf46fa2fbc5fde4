// The state of the fusion pass: a graph's nodes in groups, each of which will be one kernel.
#pragma once

#include "graph/passes/fusion_builder.h"

namespace lockstep::inline graph {

// Every node belongs to one group, which runs at the position of one of its nodes. A node that
// cannot be fused stays alone and where it is, so collectives and side effects keep their order.
// Views are taken out of the graph, and every value here is the one that owns the memory.
class FusionGroups {
 public:
  struct Group {
    std::vector<int> nodes;  // Sorted. Empty once another group has taken them.
    int position;
    std::optional<FusedKernel> kernel;  // Unset for a node that keeps its own lowering.
  };

  // Starts with a group for each node, which has the node's number.
  explicit FusionGroups(Graph& graph);

  const Graph& graph() const { return graph_; }
  const FusionBuilder& builder() const { return builder_; }
  ValueId owner_of(ValueId view) const { return viewed_[view]; }

  int size() const { return static_cast<int>(groups_.size()); }
  const Group& operator[](int group) const { return groups_[group]; }
  // The groups that have nodes, in the order in which they run.
  std::vector<int> in_order() const;

  int group_of(int node) const { return group_of_[node]; }
  int producer(ValueId value) const { return producers_[value]; }  // A node, or -1.
  // The groups that read a value from memory. It is stored only if there are any.
  const std::vector<int>& readers(ValueId value) const { return readers_[value]; }

  // Whether nodes that run at `position` find their inputs computed, and not modified since.
  bool has_inputs_at(std::span<const int> nodes, std::span<const ValueId> inputs,
                     int position) const;

  // Makes one kernel of two, if there is one and it has a position. Returns whether it did.
  bool merge(int group, int other);

  // Lets a group compute copies of other groups' nodes, if one kernel can. Returns whether it did.
  bool add_copies(int group, std::span<const int> copies);

 private:
  static std::vector<ValueId> take_out_views(Graph& graph);

  void find_writers();
  std::vector<ValueId> inputs_of(int group) const;
  void set_kernel(int group, std::optional<FusedKernel> kernel);
  void drop_unread(std::vector<ValueId> values);

  const Graph& graph_;
  std::vector<ValueId> viewed_;
  FusionBuilder builder_;
  std::vector<Group> groups_;
  std::vector<int> group_of_;
  // The following vectors are indexed by value.
  std::vector<int> producers_;
  std::vector<std::vector<int>> readers_;
  std::vector<std::vector<int>> writers_;  // The nodes that modify any of its memory, sorted.
};

}  // namespace lockstep::inline graph
