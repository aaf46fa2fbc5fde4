#include "graph/sample_layout.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/batch_norm.h"
#include "graph/ops/elementwise.h"

namespace lockstep::inline graph {
namespace {

using SampleKind = SampleLayout::Kind;

Index total_of_runs(const std::vector<Index>& runs) {
  return std::reduce(runs.begin(), runs.end());
}

SampleLayout separate_along(int axis, std::vector<Index> runs) {
  for (std::size_t period = 1; period < runs.size(); ++period) {
    if (runs.size() % period == 0 && std::equal(runs.begin() + period, runs.end(), runs.begin()))
      runs.resize(period);
  }
  return {.kind = SampleKind::Separate, .axis = axis, .runs = std::move(runs)};
}

// Whether the elements that `axis` of `to` steps over lie within adjacent broadcast axes of `from`.
bool stays_broadcast(const SampleLayout& layout, const Shape& from, const Shape& to, int axis) {
  for (int first = 0; first < from.rank(); ++first) {
    int end = first;
    while (end < from.rank() && (layout.broadcast_axes[end] || from[end] == 1)) ++end;
    if (to.count(axis + 1) % from.count(end) == 0 && from.count(first) % to.count(axis) == 0)
      return true;
  }
  return false;
}

class SamplePropagation {
 public:
  SamplePropagation(const Graph& graph, const Node& node, std::span<const SampleLayout> inputs,
                    Index samples)
      : graph_(graph), node_(node), inputs_(inputs), samples_(samples) {}

  std::vector<SampleLayout> outputs() const {
    const SampleLayout layout = of_all_outputs();
    const bool is_cut = layout.kind == SampleKind::Separate && has(0, SampleKind::Separate) &&
                        role(0, inputs_[0].axis).kind == AxisRole::Split;
    return is_cut ? split_runs(layout) : std::vector(node_.outputs.size(), layout);
  }

 private:
  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Shape& input_shape(int input) const { return graph_[node_.inputs[input]].shape; }
  const Shape& output_shape() const { return graph_[node_.outputs[0]].shape; }
  bool has(int input, SampleKind kind) const { return inputs_[input].kind == kind; }
  AxisRole role(int input, int axis) const {
    return node_.op->axis_role(graph_, node_, input, axis);
  }
  SampleLayout mixed(Mixing how) const { return SampleLayout::mixed(how, node_.origin.layer); }

  const SampleLayout* first_input(SampleKind kind) const {
    const auto found = std::ranges::find(inputs_, kind, &SampleLayout::kind);
    return found != inputs_.end() ? &*found : nullptr;
  }

  SampleLayout of_all_outputs() const {
    if (const SampleLayout* earlier = first_input(SampleKind::Mixed)) return *earlier;
    if (node_.op->is_collective()) return SampleLayout::shared();
    const auto* norm = node_.as<NormalizeOp>();
    if (norm != nullptr && norm->form().from_batch &&
        !has(NormalizeOp::kDivisors, SampleKind::Shared))
      return mixed(Mixing::Statistics);

    const SampleLayout* const sum = first_input(SampleKind::Summed);
    const bool is_unknown = first_input(SampleKind::Unknown) != nullptr;
    if (first_input(SampleKind::Separate) == nullptr) {
      if (sum != nullptr) return *sum;
      return is_unknown ? SampleLayout() : of_shared_inputs();
    }
    if (sum != nullptr) return SampleLayout::mixed(Mixing::Combination, sum->layer);
    const SampleLayout layout = of_separate_inputs();
    return is_unknown && layout.kind == SampleKind::Separate ? SampleLayout() : layout;
  }

  SampleLayout of_separate_inputs() const {
    std::optional<SampleLayout> result;
    for (int input = 0; input < input_count(); ++input) {
      if (!has(input, SampleKind::Separate)) continue;
      const SampleLayout& own = inputs_[input];
      const AxisRole use = role(input, own.axis);
      switch (use.kind) {
        case AxisRole::Unread: continue;
        case AxisRole::Heads:
        case AxisRole::Contracted:
        case AxisRole::Combined: return mixed(Mixing::Combination);
        case AxisRole::Summed: return {.kind = SampleKind::Summed, .layer = node_.origin.layer};
        case AxisRole::Reshaped: return reshaped_runs(own);
        case AxisRole::Concatenated: return concatenated_runs(own.axis);
        case AxisRole::Split:
        case AxisRole::Parallel: break;
      }
      if (result && (result->axis != use.axis || result->runs != own.runs))
        return mixed(Mixing::Combination);
      result = separate_along(use.axis, own.runs);
    }
    if (!result) return inputs_[0];
    return shared_input_varies(result->axis) ? mixed(Mixing::Position) : *result;
  }

  SampleLayout of_shared_inputs() const {
    SampleLayout result = SampleLayout::shared();
    const Shape& shape = output_shape();
    if (inputs_.empty() || shape.count() == 0) return result;
    const bool is_reshape = role(0, 0).kind == AxisRole::Reshaped;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      result.broadcast_axes[axis] = is_reshape
                                        ? stays_broadcast(inputs_[0], input_shape(0), shape, axis)
                                        : is_copied_along(axis) && !shared_input_varies(axis);
    }
    return result;
  }

  // The axis of an input that maps, index for index, to this axis of the outputs.
  std::optional<int> source_axis(int input, int output_axis) const {
    for (int axis = 0; axis < input_shape(input).rank(); ++axis) {
      const AxisRole use = role(input, axis);
      const bool is_kept = use.kind == AxisRole::Parallel || use.kind == AxisRole::Split;
      if (is_kept && use.axis == output_axis) return axis;
    }
    return std::nullopt;
  }

  // Whether the op does the same at each index of this axis of its outputs.
  bool is_copied_along(int output_axis) const {
    for (int input = 0; input < input_count(); ++input) {
      if (source_axis(input, output_axis)) return true;
    }
    return node_.as<ElementwiseOp>() != nullptr;
  }

  bool shared_input_varies(int output_axis) const {
    for (int input = 0; input < input_count(); ++input) {
      if (!has(input, SampleKind::Shared)) continue;
      const std::optional<int> axis = source_axis(input, output_axis);
      if (axis && input_shape(input)[*axis] > 1 && !inputs_[input].broadcast_axes[*axis])
        return true;
    }
    return false;
  }

  // The new axis must step within one sample's elements, and must span whole rounds of the runs.
  SampleLayout reshaped_runs(const SampleLayout& from) const {
    std::vector<Index> runs = from.runs;
    for (Index& run : runs) run *= input_shape(0).count(from.axis + 1);
    const Shape& shape = output_shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Index stride = shape.count(axis + 1);
      if (shape.count(axis) % (samples_ * total_of_runs(runs)) != 0 ||
          std::ranges::any_of(runs, [&](Index run) { return run % stride != 0; }))
        continue;
      for (Index& run : runs) run /= stride;
      return separate_along(axis, std::move(runs));
    }
    return mixed(Mixing::Reshape);
  }

  SampleLayout concatenated_runs(int axis) const {
    std::vector<Index> runs;
    for (int input = 0; input < input_count(); ++input) {
      const SampleLayout& part = inputs_[input];
      const Index extent = input_shape(input)[axis];
      if (extent == 0) continue;
      if (part.kind == SampleKind::Unknown) return {};
      if (part.kind != SampleKind::Separate || part.axis != axis) return mixed(Mixing::Position);
      for (Index round = extent / (samples_ * total_of_runs(part.runs)); round > 0; --round)
        runs.insert(runs.end(), part.runs.begin(), part.runs.end());
    }
    return separate_along(axis, std::move(runs));
  }

  // A part of a split treats all samples alike only if it starts and ends between two rounds over
  // the samples.
  std::vector<SampleLayout> split_runs(const SampleLayout& whole) const {
    std::vector<SampleLayout> parts;
    std::size_t next_run = 0;
    Index end_of_runs = 0;
    Index end_of_part = 0;
    for (const ValueId part : node_.outputs) {
      const bool starts_with_run = end_of_runs == end_of_part;
      end_of_part += graph_[part].shape[whole.axis];
      std::vector<Index> runs;
      while (end_of_runs < end_of_part)
        end_of_runs += samples_ * runs.emplace_back(whole.runs[next_run++ % whole.runs.size()]);
      parts.push_back(starts_with_run && end_of_runs == end_of_part
                          ? separate_along(whole.axis, std::move(runs))
                          : mixed(Mixing::Selection));
    }
    return parts;
  }

  const Graph& graph_;
  const Node& node_;
  std::span<const SampleLayout> inputs_;
  Index samples_;
};

}  // namespace

SampleLayout SampleLayout::shared(bool is_constant) {
  SampleLayout layout{.kind = Kind::Shared};
  if (is_constant) layout.broadcast_axes.set();
  return layout;
}

SampleLayout SampleLayout::by_rows(const Shape& shape, Index samples) {
  if (samples < 2 || shape.rank() == 0 || shape.count() == 0 || shape[0] % samples != 0) return {};
  return separate_along(0, {shape[0] / samples});
}

SampleLayout SampleLayout::mixed(Mixing how, int layer) {
  return {.kind = Kind::Mixed, .mixing = how, .layer = layer};
}

bool SampleLayout::is_in_order(const Shape& shape, Index samples) const {
  return kind == Kind::Separate && axis == 0 && runs == std::vector{shape[0] / samples};
}

std::vector<SampleLayout> propagate_samples(const Graph& graph, const Node& node,
                                            std::span<const SampleLayout> inputs, Index samples) {
  if (node.outputs.empty()) return {};
  std::vector<SampleLayout> outputs = SamplePropagation(graph, node, inputs, samples).outputs();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (graph[node.outputs[i]].shape.count() == 0) outputs[i] = SampleLayout::shared(true);
  }
  return outputs;
}

}  // namespace lockstep::inline graph
