#include "runtime/program.h"

#include <algorithm>

#include "core/error.h"
#include "graph/lowering.h"

namespace lockstep::inline runtime {

namespace {

Step lower_node(const Graph& graph, const Node& node, const Target& target,
                std::span<void* const> addresses, const Program::NamesOf& names_of) {
  const bool has_layer = node.origin.layer >= 0;
  const LayerNames names = has_layer
                               ? names_of(node.origin.layer)
                               : LayerNames{node.run_on == RunOn::LastPass ? "update" : "report"};
  Lowering lowering(target, graph, node, addresses, names.name);
  has_layer ? at(names.place, [&] { node.op->lower(lowering); }) : node.op->lower(lowering);
  Step step{.routines = lowering.take_routines(),
            .stream_id = node.stream_id,
            .run_on = node.run_on,
            .origin = node.origin,
            .name = lowering.name(),
            .is_collective = node.op->is_collective()};
  const auto touch = [&](ValueId id, bool writes) {
    step.accesses.push_back(
        {static_cast<std::byte*>(addresses[id]), graph[id].bytes(), writes, graph[id].type});
  };
  for (int i = 0; i < std::ssize(node.inputs); ++i) touch(node.inputs[i], node.op->modifies(i));
  for (const ValueId output : node.outputs) touch(output, true);
  return step;
}

void make_room_for(const Step& step, std::array<Index, kStreamCount>& workspaces) {
  Index& size = workspaces[static_cast<int>(step.stream_id)];
  for (const auto& routine : step.routines) size = std::max(size, routine->workspace_bytes());
}

}  // namespace

Program::Program(const Graph& graph, const MemoryPlan& plan, Executor& executor,
                 const Target& target, const NamesOf& names_of)
    : executor_(executor),
      persistent_(executor.allocate_zeros(plan.persistent_bytes)),
      scratch_(executor.scratch(plan.scratch_bytes)) {
  place_values(graph, plan);
  std::array<Index, kStreamCount> workspaces{};
  for (const Node& node : graph.nodes) {
    Step step = lower_node(graph, node, target, addresses_, names_of);
    make_room_for(step, workspaces);
    if (!step.routines.empty()) steps_.push_back(std::move(step));
  }
  has_collectives_ = std::ranges::any_of(steps_, &Step::is_collective);
  order_across_streams(steps_);
  for (const Step& step : steps_) {
    if (step.waits_for >= 0) steps_[step.waits_for].done = executor.device().make_event();
  }
  executor.reserve_workspaces(workspaces);
}

std::array<Index, kStreamCount> Program::workspace_bytes(const Graph& graph,
                                                         const Executor& executor,
                                                         const Target& target,
                                                         const NamesOf& names_of) {
  // Without packing, planning touches no array, so any aligned address will do.
  Target unpacked = target;
  unpacked.packed = nullptr;
  const std::vector<void*> addresses(graph.value_count(), executor.scalars());
  std::array<Index, kStreamCount> workspaces{};
  for (const Node& node : graph.nodes) {
    if (!node.op->is_collective())
      make_room_for(lower_node(graph, node, unpacked, addresses, names_of), workspaces);
  }
  return workspaces;
}

void Program::place_values(const Graph& graph, const MemoryPlan& plan) {
  Stream& stream = executor_.compute();
  addresses_.resize(graph.value_count());
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const ValueId home = plan.homes[id];
    const ValueInfo& value = graph[home];
    if (value.storage == Storage::External) {
      addresses_[id] = value.address;
    } else if (plan.offsets[home] >= 0) {
      addresses_[id] = (value.storage == Storage::Persistent ? persistent_ : scratch_).get() +
                       plan.offsets[home];
      if (id == home && !value.contents.empty()) {
        stream.copy(addresses_[id], value.contents.data(), value.bytes());
      } else if (id == home && value.make_contents) {
        executor_.upload(addresses_[id], value.make_contents());
      }
    }
  }
  stream.synchronize();
}

}  // namespace lockstep::inline runtime
