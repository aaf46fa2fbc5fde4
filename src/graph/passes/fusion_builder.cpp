// The loop nest starts as one axis, which goes through the memory of every full-sized output and of
// every reduction's input. Each of those values is then traced back to the arrays that it reads. On
// the way an axis is split wherever a broadcast, a transposition or a slice needs that.
#include "graph/passes/fusion_builder.h"

#include "graph/ops/elementwise.h"
#include "graph/ops/reduce.h"

namespace lockstep::inline graph {

class FusionBuilder::Attempt {
 public:
  Attempt(const FusionBuilder& builder, std::span<const int> nodes)
      : builder_(builder), graph_(builder.graph_), nodes_(nodes) {}

  std::optional<FusedKernel> run(std::span<const ValueId> outputs, Index columns) && {
    for (const int node : nodes_) {
      if (is_reduction(node) || std::ranges::count(outputs, result_of(node)) > 0)
        count_ = std::max(count_, builder_.work_of(node));
    }
    extents_ = {count_};
    accesses_ = {{0, {1}}};
    if (columns > 0 && count_ % columns != 0) return std::nullopt;
    if (columns > 0) split(0, columns);
    for (const int node : nodes_) {
      if (is_reduction(node)) place_totals(node);
    }

    // The largest output comes last, so that it may overwrite an input.
    kernel_.outputs.assign(outputs.begin(), outputs.end());
    std::ranges::stable_sort(kernel_.outputs, std::greater(), [&](ValueId id) {
      return std::pair(graph_[id].shape.count(), graph_[id].bytes());
    });
    std::vector<Instruction> stores;
    for (const ValueId output : kernel_.outputs) stores.push_back(trace_output(output));
    if (has_failed_ || !arrange_axes(columns)) return std::nullopt;
    insert_stores(stores);
    if (std::ssize(fusion_.instructions) > Fusion::kMostInstructions ||
        std::ssize(fusion_.arrays) > Fusion::kMostArrays)
      return std::nullopt;
    return std::move(kernel_);
  }

 private:
  // The offset in a value's memory, as a linear function of the loop nest's indices.
  struct Access {
    bool operator==(const Access&) const = default;

    Index offset;
    std::array<Index, Fusion::kMostAxes> strides;
  };

  using AccessId = int;
  static constexpr AccessId kInOrder = 0;

  struct Traced {
    ValueId value;
    AccessId access;
    int instruction;
  };

  // Where a reduction puts the total of each element.
  struct Totals {
    int node;
    AccessId access;
  };

  struct Axis {
    Index extent;
    std::vector<Index> strides;  // For each array, and then for each reduction's totals.
  };

  ValueId result_of(int node) const { return graph_.nodes[node].outputs[0]; }
  bool is_reduction(int node) const { return graph_.nodes[node].as<ReduceOp>() != nullptr; }
  bool is_by_row(AccessId totals) const { return accesses_[totals].strides[0] == 0; }

  // Its result is a harmless instruction or access, with which the tracing can end.
  int give_up() {
    has_failed_ = true;
    return 0;
  }

  bool split(int axis, Index inner) {
    if (inner == extents_[axis]) return true;
    if (extents_[axis] % inner != 0 || std::ssize(extents_) == Fusion::kMostAxes) return false;
    extents_.insert(extents_.begin() + axis + 1, extents_[axis] / inner);
    extents_[axis] = inner;
    for (auto& [offset, strides] : accesses_) {
      std::shift_right(strides.begin() + axis + 1, strides.end(), 1);
      strides[axis + 1] = strides[axis] * inner;
    }
    return true;
  }

  // Each axis of the nest must move within one of the map's loops, and never carry into the next.
  AccessId follow(AccessId from, const OffsetMap& map) {
    Access result{map.offset, {}};
    for (const auto& [extent, strides] : map.loops) {
      const auto [own, other] = strides;
      const Index first = accesses_[from].offset / own % extent;
      Index last = first;
      result.offset += first * other;
      for (int axis = 0; axis < std::ssize(extents_); ++axis) {
        const Index stride = accesses_[from].strides[axis];
        if (stride < own || stride >= own * extent) continue;
        if (stride % own != 0) return give_up();
        const Index step = stride / own;
        if ((extents_[axis] - 1) * step >= extent) {
          if (extent % step != 0 || !split(axis, extent / step)) return give_up();
          return follow(from, map);
        }
        last += (extents_[axis] - 1) * step;
        result.strides[axis] = step * other;
      }
      if (last >= extent) return give_up();
    }
    const auto known = std::ranges::find(accesses_, result);
    if (known != accesses_.end()) return static_cast<AccessId>(known - accesses_.begin());
    accesses_.push_back(result);
    return static_cast<AccessId>(accesses_.size()) - 1;
  }

  void place_totals(int node) {
    if (builder_.work_of(node) != count_) give_up();
    totals_.push_back({node, follow(kInOrder, builder_.operands_[node][0])});
  }

  AccessId totals_of(int node) const {
    return std::ranges::find(totals_, node, &Totals::node)->access;
  }

  int add_array(ValueId value, AccessId access) {
    const bool is_whole = graph_[value].shape.count() == count_;
    kernel_.arrays.push_back({value, accesses_[access].offset, access == kInOrder && is_whole});
    array_accesses_.push_back(access);
    return static_cast<int>(kernel_.arrays.size()) - 1;
  }

  // Returns the node of the set that computes a value, or -1.
  int producer_of(ValueId value) const {
    const auto found = std::ranges::find(nodes_, value, [&](int node) { return result_of(node); });
    return found == nodes_.end() ? -1 : *found;
  }

  Instruction trace_output(ValueId output) {
    const int node = producer_of(output);
    if (is_reduction(node) && !is_by_row(totals_of(node))) {
      return {.kind = Instruction::ReduceRows,
              .operands = {trace_terms(node)},
              .reduction = graph_.nodes[node].as<ReduceOp>()->reduction(),
              .array = add_array(output, totals_of(node))};
    }
    AccessId access = kInOrder;
    if (const Index count = graph_[output].shape.count(); count != count_) {
      const auto rows = std::ranges::find_if(totals_, [&](const Totals& totals) {
        return is_by_row(totals.access) && graph_[result_of(totals.node)].shape.count() == count;
      });
      access = rows == totals_.end() ? give_up() : rows->access;
    }
    int result = trace(output, access);
    if (has_failed_) return {};
    // The store itself rounds.
    const Instruction& last = fusion_.instructions[result];
    if (last.kind == Instruction::Round && last.type == graph_[output].type)
      result = last.operands[0];
    return {.kind = Instruction::Store, .operands = {result}, .array = add_array(output, access)};
  }

  int trace_terms(int node) {
    const int terms = trace(graph_.nodes[node].inputs[0], kInOrder);
    if (!graph_.nodes[node].as<ReduceOp>()->squares()) return terms;
    return add({Instruction::Apply, {terms, terms}, Function::Multiply});
  }

  // Returns the instruction that gives these elements of a value.
  int trace(ValueId view, AccessId access) {
    if (has_failed_ || std::ssize(fusion_.instructions) > Fusion::kMostInstructions)
      return give_up();
    const ValueId value = builder_.viewed_[view];
    Index repeats = 0;
    for (const Traced& known : traced_) {
      if (known.value == value && known.access == access) return known.instruction;
      repeats += known.value == value ? 1 : 0;
    }
    const int node = producer_of(value);
    // Computing a large value twice would cost more than storing it.
    if (node >= 0 && repeats > 0 && (repeats + 1) * count_ > graph_[value].shape.count() &&
        graph_[value].shape.count() >= count_)
      return give_up();
    const int result = node < 0             ? trace_input(value, access)
                       : is_reduction(node) ? trace_reduction(node, access)
                                            : trace_map(node, access);
    traced_.push_back({value, access, result});
    return result;
  }

  int trace_input(ValueId value, AccessId access) {
    if (const std::vector<float>& contents = graph_[value].contents; contents.size() == 1)
      return fusion_.add({.kind = Instruction::Constant, .number = contents[0]});
    if (std::ranges::count(kernel_.inputs, value) == 0) kernel_.inputs.push_back(value);
    return fusion_.add({.kind = Instruction::Load, .array = add_array(value, access)});
  }

  // Only the total of an element's own row is known while the kernel runs.
  int trace_reduction(int node, AccessId access) {
    if (access != totals_of(node) || !is_by_row(access)) return give_up();
    return add({.kind = Instruction::ReduceColumns,
                .operands = {trace_terms(node)},
                .reduction = graph_.nodes[node].as<ReduceOp>()->reduction()});
  }

  int trace_map(int index, AccessId access) {
    const Node& node = graph_.nodes[index];
    Instruction instruction{.kind = Instruction::Apply, .function = node.as<MapOp>()->function()};
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      instruction.operands[i] = trace(node.inputs[i], follow(access, builder_.operands_[index][i]));
    if (has_failed_) return 0;
    const int result =
        instruction.function == Function::Copy ? instruction.operands[0] : add(instruction);
    // A value of 16 bits is rounded in registers too, so that all its readers see one number. A
    // maximum would otherwise equal none of the stored elements.
    const DataType type = graph_[node.outputs[0]].type;
    if (!is_half(type) || only_selects(node, type)) return result;
    return add({.kind = Instruction::Round, .operands = {result}, .type = type});
  }

  // Whether each result is zero, or an element of an operand of this type.
  bool only_selects(const Node& node, DataType type) const {
    const Function function = node.as<MapOp>()->function();
    if (function != Function::Copy && function != Function::Relu && function != Function::Where)
      return false;
    const auto choices = std::span(node.inputs).subspan(function == Function::Where ? 1 : 0);
    return std::ranges::all_of(choices, [&](ValueId id) {
      return graph_[id].type == type || graph_[id].contents == std::vector{0.0F};
    });
  }

  // Leaves out what an earlier instruction gives already, as the gradients of two ops may.
  int add(const Instruction& instruction) {
    const auto known = std::ranges::find(fusion_.instructions, instruction);
    if (known == fusion_.instructions.end()) return fusion_.add(instruction);
    return static_cast<int>(known - fusion_.instructions.begin());
  }

  // Each store but the first output's goes right after its operand, which is then still at hand.
  void insert_stores(const std::vector<Instruction>& stores) {
    std::vector<int> moved;
    const auto add_moved = [&](Instruction instruction) {
      for (int k = 0; k < instruction.operand_count(); ++k)
        instruction.operands[k] = moved[instruction.operands[k]];
      return fusion_.add(instruction);
    };
    for (const Instruction& instruction : std::exchange(fusion_.instructions, {})) {
      moved.push_back(add_moved(instruction));
      for (const Instruction& store : std::span(stores).subspan(1)) {
        if (store.operands[0] + 1 == std::ssize(moved)) add_moved(store);
      }
    }
    add_moved(stores.front());
  }

  std::vector<Axis> coalesced_axes(Index columns) const {
    std::vector<Axis> axes;
    for (std::size_t axis = 0; axis < extents_.size(); ++axis) {
      std::vector<Index>& strides = axes.emplace_back(Axis{extents_[axis]}).strides;
      for (const AccessId access : array_accesses_)
        strides.push_back(accesses_[access].strides[axis]);
      for (const Totals& totals : totals_)
        strides.push_back(accesses_[totals.access].strides[axis]);
      // The strides of a bias, which keep the columns apart from the rows.
      const Index stride = accesses_[kInOrder].strides[axis];
      strides.push_back(stride < columns ? stride : 0);
    }
    return coalesce(axes);
  }

  // Orders the axes as a fusion needs them. Returns whether the reductions allow that.
  bool arrange_axes(Index columns) {
    std::vector<Axis> axes = coalesced_axes(columns);
    if (totals_.empty() && columns == 0) avoid_short_rows(axes);
    const Axis unit{1, std::vector<Index>(array_accesses_.size() + totals_.size() + 1)};
    if (axes.empty()) axes.push_back(unit);
    if (columns > 0 && axes[0].extent != columns) return false;

    std::optional<std::vector<bool>> summed_axes;
    for (std::size_t i = 0; i < totals_.size(); ++i) {
      std::vector<bool> is_reduced;
      for (const Axis& axis : axes)
        is_reduced.push_back(axis.strides[array_accesses_.size() + i] == 0);
      if (is_reduced[0]) {
        if (std::ranges::count(is_reduced, true) > 1 ||
            axes[0].extent > Fusion::kMostReducedColumns)
          return false;
      } else if (summed_axes.value_or(is_reduced) != is_reduced) {
        return false;
      } else {
        summed_axes = is_reduced;
      }
    }
    if (summed_axes) {
      const std::vector<Axis> given = std::exchange(axes, {axes[0]});
      for (const bool is_row : {true, false}) {
        for (std::size_t axis = 1; axis < given.size(); ++axis) {
          if ((*summed_axes)[axis] == is_row) axes.push_back(given[axis]);
        }
      }
    }
    if (axes.size() == 1) axes.push_back(unit);
    fusion_.row_axes = summed_axes ? static_cast<int>(std::ranges::count(*summed_axes, true)) : 1;

    fusion_.arrays.resize(array_accesses_.size());
    for (const Axis& axis : axes) {
      fusion_.extents.push_back(axis.extent);
      for (std::size_t i = 0; i < fusion_.arrays.size(); ++i)
        fusion_.arrays[i].strides.push_back(axis.strides[i]);
    }
    return true;
  }

  const FusionBuilder& builder_;
  const Graph& graph_;
  std::span<const int> nodes_;
  FusedKernel kernel_;
  Fusion& fusion_ = kernel_.fusion;
  Index count_ = 0;
  std::vector<Index> extents_;  // Innermost first.
  std::vector<Access> accesses_;
  std::vector<AccessId> array_accesses_;
  std::vector<Totals> totals_;
  std::vector<Traced> traced_;
  bool has_failed_ = false;
};

FusionBuilder::FusionBuilder(const Graph& graph, std::span<const ValueId> viewed)
    : graph_(graph), viewed_(viewed), operands_(graph.nodes.size()) {
  const auto offset_map = [](const ValueInfo& from, const Indexing& to) {
    const std::vector<Index> own = strides(from.shape, from.layout);
    const std::vector<int> order = memory_order(from.shape.rank(), from.layout);
    std::vector<Loop<2>> loops;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis)
      loops.push_back({from.shape[*axis], {own[*axis], to.strides[*axis]}});
    return OffsetMap{to.offset, coalesce(loops)};
  };
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& node = graph.nodes[i];
    const auto* map = node.as<MapOp>();
    if ((map == nullptr && node.as<ReduceOp>() == nullptr) || work_of(i) == 0) continue;
    const ValueInfo& output = graph[node.outputs[0]];
    for (const ValueId id : node.inputs) {
      operands_[i].push_back(map != nullptr
                                 ? offset_map(output, map->indexing(graph[id], output.shape))
                                 : offset_map(graph[id], Indexing(output)));
    }
  }
}

Index FusionBuilder::work_of(int index) const {
  const Node& node = graph_.nodes[index];
  return graph_[node.as<ReduceOp>() != nullptr ? node.inputs[0] : node.outputs[0]].shape.count();
}

std::optional<FusedKernel> FusionBuilder::build(std::span<const int> nodes,
                                                std::span<const ValueId> outputs,
                                                Index columns) const {
  return Attempt(*this, nodes).run(outputs, columns);
}

}  // namespace lockstep::inline graph
