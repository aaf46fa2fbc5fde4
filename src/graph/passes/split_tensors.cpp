#include "graph/passes/split_tensors.h"

#include <numeric>
#include <set>

#include "core/error.h"
#include "graph/ops/attention.h"
#include "graph/ops/collective.h"
#include "graph/ops/decoding.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

struct SectionedAxis {
  bool operator==(const SectionedAxis&) const = default;

  int axis;
  Index sections = 1;
};

// The axes of several values that can only be cut together.
struct Dimension {
  std::map<ValueId, SectionedAxis> axes;
  std::set<const Node*> sums;  // The nodes that contract it.
  Index units = 0;             // The most equal parts that all its axes can be cut into.
  Index weights = 0;
  bool has_heads = false;
};

// The axis of `to` that starts where this axis of `from` does, if there is one.
std::optional<SectionedAxis> reshaped(SectionedAxis own, const Shape& from, const Shape& to) {
  const Index outer = from.count(0, own.axis) * own.sections;
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (to.count(0, axis + 1) <= outer) continue;
    if (outer % to.count(0, axis) != 0) break;
    return SectionedAxis{axis, outer / to.count(0, axis)};
  }
  return std::nullopt;
}

class DimensionTracer {
 public:
  DimensionTracer(const Graph& graph, const Values& whole)
      : graph_(graph), writers_(graph.value_count()), readers_(graph.value_count()) {
    for (const Value value : whole) whole_.insert(value.id());
    for (const Node& node : graph.nodes) {
      for (const ValueId output : node.outputs) writers_[output] = &node;
      for (int i = 0; i < std::ssize(node.inputs); ++i)
        readers_[node.inputs[i]].emplace_back(&node, i);
    }
  }

  // Returns nothing if some op needs the whole of this axis.
  std::optional<Dimension> trace(ValueId start, int axis) {
    dimension_ = {};
    pending_ = {{start, SectionedAxis{axis}}};
    while (!pending_.empty()) {
      const auto [value, own] = pending_.back();
      pending_.pop_back();
      if (!own || !visit(value, *own)) return std::nullopt;
    }
    return std::move(dimension_);
  }

 private:
  const Shape& shape(ValueId value) const { return graph_[value].shape; }
  AxisRole role(const Node& node, int input, int axis) const {
    return node.op->axis_role(graph_, node, input, axis);
  }

  // This and the next three return whether the dimension can still be cut.
  bool visit(ValueId value, SectionedAxis own) {
    const auto [known, is_new] = dimension_.axes.emplace(value, own);
    if (!is_new) return known->second == own;
    if (whole_.contains(value) || own.axis >= shape(value).rank() ||
        shape(value)[own.axis] % own.sections != 0)
      return false;
    dimension_.units = std::gcd(dimension_.units, shape(value)[own.axis] / own.sections);
    return follow_writer(value, own) && std::ranges::all_of(readers_[value], [&](auto reader) {
             return follow_reader(*reader.first, reader.second, own);
           });
  }

  bool follow_writer(ValueId value, SectionedAxis own) {
    const Node* const node = writers_[value];
    if (node == nullptr) {
      dimension_.weights += shape(value).count();
      return graph_[value].storage == Storage::External;
    }
    if (node->inputs.empty()) return false;
    if (role(*node, 0, 0).kind != AxisRole::Reshaped) return follow_through(*node, own);
    pending_.emplace_back(node->inputs[0], reshaped(own, shape(value), shape(node->inputs[0])));
    return true;
  }

  bool follow_reader(const Node& node, int input, SectionedAxis own) {
    if (is_sampler(node)) return own == SectionedAxis{1};
    const AxisRole use = role(node, input, own.axis);
    switch (use.kind) {
      case AxisRole::Unread: return true;
      case AxisRole::Parallel: return follow_through(node, {use.axis, own.sections});
      case AxisRole::Heads: return own.sections == use.sections && follow_through(node, {use.axis});
      case AxisRole::Reshaped:
        pending_.emplace_back(node.outputs[0],
                              reshaped(own, shape(node.inputs[0]), shape(node.outputs[0])));
        return true;
      case AxisRole::Contracted:
        dimension_.sums.insert(&node);
        for_each_input_axis(node, [&](ValueId value, int axis, AxisRole other) {
          if (other.kind == AxisRole::Contracted)
            pending_.emplace_back(value, SectionedAxis{axis, own.sections});
        });
        return own.sections == 1 || product_of(node) != nullptr;
      default: return false;
    }
  }

  // Adds this axis of a node's outputs, and those of its inputs that lead to it.
  bool follow_through(const Node& node, SectionedAxis output) {
    bool has_source = false;
    bool has_heads = false;
    for_each_input_axis(node, [&](ValueId value, int axis, AxisRole use) {
      const bool is_parallel = use.kind == AxisRole::Parallel && shape(value)[axis] > 1;
      if (use.axis != output.axis || !(is_parallel || use.kind == AxisRole::Heads)) return;
      pending_.emplace_back(value, SectionedAxis{axis, output.sections * use.sections});
      dimension_.units = std::gcd(dimension_.units, use.heads);
      has_source = true;
      has_heads |= !is_parallel;
    });
    dimension_.has_heads |= has_heads;
    // What attention gives besides its result has other axes.
    for (const ValueId value : std::span(node.outputs).first(has_heads ? 1 : node.outputs.size()))
      pending_.emplace_back(value, output);
    return has_source;
  }

  void for_each_input_axis(const Node& node, const auto& take) const {
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      for (int axis = 0; axis < shape(node.inputs[input]).rank(); ++axis)
        take(node.inputs[input], axis, role(node, input, axis));
    }
  }

  const Graph& graph_;
  std::set<ValueId> whole_;
  std::vector<const Node*> writers_;
  std::vector<std::vector<std::pair<const Node*, int>>> readers_;
  Dimension dimension_;
  std::vector<std::pair<ValueId, std::optional<SectionedAxis>>> pending_;
};

// Those with the most weights come first.
std::vector<Dimension> find_dimensions(const Graph& graph, const Values& whole) {
  DimensionTracer tracer(graph, whole);
  const std::vector<ValueId> viewed = viewed_values(graph);
  std::vector<Dimension> found;
  const auto trace = [&](ValueId value, int axis) {
    if (auto dimension = tracer.trace(value, axis)) found.push_back(std::move(*dimension));
  };
  for (const Node& node : graph.nodes) {
    if (is_sampler(node)) trace(node.inputs[0], 1);
    // A lookup at fixed places, such as that of positions, may be no lookup in another program.
    if (node.outputs.empty() || graph[node.outputs[0]].is_replicated()) continue;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const ValueId value = node.inputs[input];
      if (graph[viewed[value]].storage != Storage::External) continue;
      for (int axis = 0; axis < graph[value].shape.rank(); ++axis) {
        if (node.op->axis_role(graph, node, input, axis).kind == AxisRole::Contracted)
          trace(value, axis);
      }
    }
  }
  std::ranges::stable_sort(found, std::greater(), &Dimension::weights);
  return found;
}

// Fast products need rows of a multiple of several elements, for which a rank may get an eighth
// more than its share.
Index coarse_units(Index units, int ranks) {
  Index run = std::gcd<Index>(units, 64);
  while (run > 1 && units / run < Index{8} * ranks) run /= 2;
  return units / run;
}

class TensorSplitter {
 public:
  TensorSplitter(Graph& graph, int rank, int ranks) : graph_(graph), rank_(rank), ranks_(ranks) {}

  // A value is cut along one axis at most.
  void cut(const Dimension& dimension) {
    if (dimension.has_heads && dimension.units < ranks_) {
      fail(
          "the net's attention has {}, too few for {} tensor-parallel ranks. Give "
          "tensor_parallel at most {}, and use the other ranks for a pipeline or for other inputs.",
          counted(dimension.units, "key-value head"), ranks_, dimension.units);
    }
    const auto is_cut = [&](const auto& entry) { return slices_.contains(entry.first); };
    if (dimension.units < ranks_ || std::ranges::any_of(dimension.axes, is_cut)) return;
    const Index units =
        dimension.has_heads ? dimension.units : coarse_units(dimension.units, ranks_);
    const Part own(units, rank_, ranks_);
    for (const auto& [value, where] : dimension.axes)
      slices_[value] = {where.axis, where.sections, units, own.first, own.end - own.first};
    for (const Node* node : dimension.sums) partial_.insert(node->outputs[0]);
  }

  std::map<ValueId, TensorSlice> rewrite() && {
    for (const auto& [value, slice] : slices_) graph_[value].shape = slice.of(graph_[value].shape);
    for (Node& node : std::exchange(graph_.nodes, {})) {
      graph_.origin = node.origin;
      if (is_sampler(node) && slices_.contains(node.inputs[0]))
        node.inputs[0] = gathered(node.inputs[0]);
      if (node.as<AttentionOp>() != nullptr) count_own_heads(node);
      if (!node.outputs.empty() && partial_.contains(node.outputs[0])) {
        add_with_all_reduce(std::move(node));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    graph_.origin = {};
    return std::move(slices_);
  }

 private:
  // The extent of one unit of a value that has been cut.
  Index unit_of(ValueId value) const {
    const TensorSlice& slice = slices_.at(value);
    return graph_[value].shape[slice.axis] / slice.count;
  }

  ValueId gathered(ValueId logits) {
    std::vector<Index> counts;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Part part(slices_.at(logits).units, rank, ranks_);
      counts.push_back((part.end - part.first) * unit_of(logits));
    }
    const Value by_token = transpose(graph_.value(logits), {1, 0});
    return transpose(all_gather_slices(by_token, counts), {1, 0}).id();
  }

  void count_own_heads(Node& node) {
    AttentionProblem problem = node.as<AttentionOp>()->problem();
    problem.heads = graph_[node.outputs[0]].shape[2] / problem.head_size;
    node.op = std::make_shared<AttentionOp>(problem);
    Shape& log_sums = graph_[node.outputs[1]].shape;
    log_sums = log_sums.with(1, problem.heads);
  }

  void add_with_all_reduce(Node node) {
    if (product_of(node) == nullptr) {  // A lookup gives zeros for the rows of other ranks.
      const Index first = slices_.at(node.inputs[0]).first * unit_of(node.inputs[0]);
      node.inputs[1] = (graph_.value(node.inputs[1]) - first).id();
    }
    const ValueId total = node.outputs[0];
    const Value partial =
        graph_.declare({.shape = graph_[total].shape, .placement = Placement::Partial});
    node.outputs[0] = partial.id();
    graph_.nodes.push_back(std::move(node));
    all_reduce_slices(partial);
    write_instead(graph_, total);
  }

  Graph& graph_;
  int rank_;
  int ranks_;
  std::map<ValueId, TensorSlice> slices_;
  std::set<ValueId> partial_;
};

}  // namespace

std::map<ValueId, TensorSlice> split_tensors(Graph& graph, const Values& whole, int rank,
                                             int ranks) {
  TensorSplitter splitter(graph, rank, ranks);
  for (const Dimension& dimension : find_dimensions(graph, whole)) splitter.cut(dimension);
  return std::move(splitter).rewrite();
}

}  // namespace lockstep::inline graph
