// Fusion has three steps. Groups first grow wherever one can read another's result, or share its
// input. Groups then recompute the cheap values that they would read, so that fewer are stored. At
// last a group may become the epilogue of the product before it.
#include <map>
#include <set>

#include "graph/ops/elementwise.h"
#include "graph/ops/product.h"
#include "graph/ops/view.h"
#include "graph/passes/fusion_groups.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

constexpr std::size_t kMostGroupNodes = 64;

bool run_together(const Node& a, const Node& b) {
  return a.run_on == b.run_on && a.stream_id == b.stream_id;
}

// The groups that compute a group's inputs, or are the latest to have read a large one. The nearest
// comes first.
std::vector<int> neighbours(const FusionGroups& groups, int group) {
  const FusionGroups::Group& own = groups[group];
  std::map<int, int, std::greater<>> by_position;
  const auto add = [&](int other) { by_position[groups[other].position] = other; };
  for (const ValueId input : own.kernel->inputs) {
    if (groups.producer(input) >= 0) add(groups.group_of(groups.producer(input)));
    if (groups.graph()[input].shape.count() < own.kernel->fusion.count()) continue;
    int latest = -1;
    for (const int reader : groups.readers(input)) {
      const int position = groups[reader].position;
      if (groups[reader].kernel && position < own.position &&
          (latest < 0 || position > groups[latest].position))
        latest = reader;
    }
    if (latest >= 0) add(latest);
  }
  std::vector<int> result;
  for (const auto& [position, other] : by_position) result.push_back(other);
  return result;
}

// A node of the backward pass never joins the forward pass, where its result would wait in memory.
void grow_groups(FusionGroups& groups) {
  const std::vector<Node>& nodes = groups.graph().nodes;
  for (const int group : groups.in_order()) {
    if (!groups[group].kernel) continue;
    for (const int other : neighbours(groups, group)) {
      if (groups[other].kernel && run_together(nodes[group], nodes[other]) &&
          nodes[group].origin.backward == nodes[other].origin.backward &&
          groups[group].nodes.size() + groups[other].nodes.size() <= kMostGroupNodes)
        groups.merge(group, other);
    }
  }
}

// In additions.
int cost_of(Function function) {
  switch (function) {
    case Function::Copy: return 0;
    case Function::Sqrt:
    case Function::Divide: return 4;
    case Function::Exp:
    case Function::Sigmoid: return 12;
    case Function::Log:
    case Function::Tanh:
    case Function::Gelu:
    case Function::GeluSlope:
    case Function::TanhGelu:
    case Function::TanhGeluSlope: return 24;
    case Function::Power: return 100;
    default: return 1;
  }
}

// The nodes that a group lacks to compute a value itself, from values that are stored anyway.
class Rematerialization {
 public:
  Rematerialization(const FusionGroups& groups, int group, ValueId value)
      : groups_(groups), graph_(groups.graph()), group_(group), value_(value) {
    add_producer(value);
  }

  std::vector<int> nodes() const { return {nodes_.begin(), nodes_.end()}; }

  // It must never take more memory. A small value's kernel costs a launch, and a large value costs
  // its trips to memory, each of which is worth some arithmetic.
  bool pays(bool is_gpu) const {
    constexpr int kCostOfTrip = 16;
    // A value that the backward pass would read also takes memory until then.
    constexpr int kCostOfKeeping = 48;
    if (!is_possible_) return false;
    const std::vector<int>& readers = groups_.readers(value_);
    const bool can_vanish = std::ranges::all_of(
        readers, [&](int reader) { return groups_[reader].kernel.has_value(); });
    const Index count = graph_[value_].shape.count();
    if (is_small(count, groups_[group_].kernel->fusion.count())) {
      return can_vanish && cost_ <= kCostOfTrip && std::ranges::all_of(leaves_, [&](ValueId id) {
               return graph_[id].shape.count() <= count;
             });
    }
    double read = 0;
    double write = can_vanish ? 1 : 0;
    for (const ValueId id : leaves_) {
      if (is_small(graph_[id].shape.count(), count)) continue;
      read += static_cast<double>(graph_[id].bytes()) / static_cast<double>(graph_[value_].bytes());
      // On a CPU, overwriting what has just been read costs little beside interpreted steps.
      if (!is_gpu && groups_.readers(id).size() == 1) write /= 4;
    }
    const double trips = 1 - read + write / static_cast<double>(readers.size());
    const bool is_kept = graph_.nodes[group_].origin.backward &&
                         !graph_.nodes[groups_.producer(value_)].origin.backward;
    return read <= 1 && trips > 0 && cost_ <= trips * (is_kept ? kCostOfKeeping : kCostOfTrip);
  }

 private:
  static bool is_small(Index count, Index beside) { return 4 * count <= beside; }

  // Whether the group that stores our value has found it cheaper to compute this one than to read
  // it.
  bool source_recomputes(ValueId input) const {
    const int source = groups_.group_of(groups_.producer(value_));
    const int node = groups_.producer(input);
    return groups_.group_of(node) != source &&
           std::ranges::binary_search(groups_[source].nodes, node);
  }

  void add_producer(ValueId value) {
    const int index = groups_.producer(value);
    const Node& node = graph_.nodes[index];
    is_possible_ = is_possible_ && groups_.builder().is_fusible(index) &&
                   node.as<MapOp>() != nullptr && run_together(node, graph_.nodes[group_]) &&
                   groups_[group_].nodes.size() + nodes_.size() < kMostGroupNodes;
    if (!is_possible_ || !nodes_.insert(index).second) return;
    if (!is_small(graph_[value].shape.count(), graph_[value_].shape.count()))
      cost_ += cost_of(node.as<MapOp>()->function());
    for (const ValueId view : node.inputs) {
      const ValueId input = groups_.owner_of(view);
      const std::vector<int>& readers = groups_.readers(input);
      if (graph_[input].contents.size() == 1 || std::ranges::count(readers, group_) > 0 ||
          std::ranges::binary_search(groups_[group_].nodes, groups_.producer(input)))
        continue;
      if (groups_.producer(input) >= 0 && (readers.empty() || source_recomputes(input))) {
        add_producer(input);
      } else {
        leaves_.insert(input);
      }
    }
  }

  const FusionGroups& groups_;
  const Graph& graph_;
  int group_;
  ValueId value_;
  std::set<int> nodes_;
  std::set<ValueId> leaves_;  // What the group would read in addition.
  int cost_ = 0;
  bool is_possible_ = true;
};

// Earlier values come first, since later ones are often computed from them.
void rematerialize(FusionGroups& groups, bool is_gpu) {
  for (const int group : groups.in_order()) {
    const auto try_value = [&](ValueId value) {
      const Rematerialization copies(groups, group, value);
      return copies.pays(is_gpu) && groups.add_copies(group, copies.nodes());
    };
    for (bool has_changed = groups[group].kernel.has_value(); has_changed;) {
      std::vector<ValueId> inputs = groups[group].kernel->inputs;
      std::erase_if(inputs, [&](ValueId id) { return groups.producer(id) < 0; });
      std::ranges::sort(inputs, {}, [&](ValueId id) { return groups.producer(id); });
      has_changed = std::ranges::any_of(inputs, try_value);
    }
  }
}

// The axis along which a node's blocks have their columns, if it can have an epilogue.
std::optional<int> epilogue_axis(const Node& node) {
  const ProductOp* product = product_of(node);
  return product != nullptr ? product->bias_axis() : std::nullopt;
}

struct ProductEpilogue {
  int group;
  FusedKernel kernel;
};

// By the product's node. Only the product that gives a group its last input can take the group.
std::map<int, ProductEpilogue> find_epilogues(const FusionGroups& groups) {
  const Graph& graph = groups.graph();
  std::map<int, ProductEpilogue> epilogues;
  for (const int group : groups.in_order()) {
    const auto& [nodes, position, own] = groups[group];
    if (!own || own->fusion.has(Instruction::ReduceRows) ||
        own->fusion.has(Instruction::ReduceColumns))
      continue;
    for (const ValueId input : own->inputs) {
      const int product = groups.producer(input);
      const auto axis = product >= 0 ? epilogue_axis(graph.nodes[product]) : std::nullopt;
      if (!axis || epilogues.contains(product) ||
          graph.nodes[product].origin.backward != graph.nodes[group].origin.backward ||
          !run_together(graph.nodes[product], graph.nodes[group]) ||
          !groups.has_inputs_at(nodes, own->inputs, product))
        continue;
      auto kernel = groups.builder().build(nodes, own->outputs, graph[input].shape[*axis]);
      if (kernel && kernel->takes_in_order(input))
        epilogues.emplace(product, ProductEpilogue{group, std::move(*kernel)});
    }
  }
  return epilogues;
}

// Makes a graph's nodes from the groups, and puts back the views that they read.
class NodeWriter {
 public:
  NodeWriter(const FusionGroups& groups, const std::map<int, ProductEpilogue>& epilogues)
      : groups_(groups), graph_(groups.graph()), has_view_(graph_.value_count()) {
    std::set<int> taken;
    for (const auto& [product, epilogue] : epilogues) taken.insert(epilogue.group);
    for (const int group : groups.in_order()) {
      if (epilogues.contains(group)) {
        add_with_epilogue(graph_.nodes[group], epilogues.at(group).kernel);
      } else if (!taken.contains(group)) {
        add_group(groups[group]);
      }
    }
  }

  std::vector<Node> take() && { return std::move(nodes_); }

 private:
  void add_view(ValueId owner, ValueId view, const Node& beside) {
    if (view == owner || has_view_[view]) return;
    has_view_[view] = true;
    nodes_.push_back({view_, {owner}, {view}, beside.origin, beside.run_on, beside.stream_id});
  }

  void add(Node node) {
    for (const ValueId input : node.inputs) add_view(groups_.owner_of(input), input, node);
    nodes_.push_back(std::move(node));
  }

  // A kernel counts for the layer of the node at whose position it runs.
  void add_group(const FusionGroups::Group& group) {
    Node node = graph_.nodes[group.position];
    if (group.kernel &&
        (group.nodes.size() > 1 || group.kernel->fusion.count() >= kLeastElementsForOwnKernel)) {
      node.op = std::make_shared<FusedOp>(*group.kernel);
      node.inputs = group.kernel->inputs;
      node.outputs = group.kernel->outputs;
    }
    add(std::move(node));
  }

  // An epilogue overwrites the product's result, if nothing else reads that.
  void add_with_epilogue(const Node& product, const FusedKernel& kernel) {
    const ValueId result = product.outputs[0];
    const bool overwrites = groups_.readers(result).size() == 1 &&
                            graph_[result].type == graph_[kernel.outputs[0]].type;
    Node node = product;
    node.op = std::make_shared<FusedOp>(kernel, product);
    std::ranges::remove_copy(kernel.inputs, std::back_inserter(node.inputs), result);
    node.outputs.insert(node.outputs.end(), kernel.outputs.begin() + (overwrites ? 1 : 0),
                        kernel.outputs.end());
    add(std::move(node));
    if (overwrites) add_view(result, kernel.outputs[0], product);
  }

  const FusionGroups& groups_;
  const Graph& graph_;
  std::shared_ptr<const Op> view_ = std::make_shared<ViewOp>();
  std::vector<bool> has_view_;
  std::vector<Node> nodes_;
};

}  // namespace

void fuse(Graph& graph, bool is_gpu) {
  FusionGroups groups(graph);
  // The second round joins groups that fit only once they are whole, as a value and its slices do.
  grow_groups(groups);
  grow_groups(groups);
  rematerialize(groups, is_gpu);
  const auto epilogues = is_gpu ? std::map<int, ProductEpilogue>() : find_epilogues(groups);
  graph.nodes = NodeWriter(groups, epilogues).take();
}

}  // namespace lockstep::inline graph
