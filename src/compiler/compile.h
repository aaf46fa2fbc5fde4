// Turns a net into the graph of one program: the layers, then the metrics, the backward pass and
// the update that the key asks for, and then all optimising passes.
#pragma once

#include <map>

#include "compiler/net_info.h"
#include "graph/lowering.h"
#include "graph/passes/plan_memory.h"

namespace lockstep::inline compiler {

// A graph that is ready to be lowered, and the values that the caller reads or fills around a pass.
struct CompiledGraph {
  std::unique_ptr<ForwardGraph> forward;  // Its `graph` has been through all passes.
  MemoryPlan memory;

  // By top.
  std::map<int, Value> kept;
  std::map<int, Value> kept_gradients;
  std::map<int, Value> fed_gradients;
  std::map<int, Value> divisors;  // For the outputs that are means, in a forward pass.
  std::map<int, Value> counts;    // For the outputs that have MetricCounts.

  std::map<StateKey, Buffer> states;
};

// It allocates nothing itself, and never reads or writes the memory of the bindings.
CompiledGraph compile(const NetInfo& net, const ProgramKey& key, const CompileOptions& options,
                      const Bindings& bindings, const Target& target);

}  // namespace lockstep::inline compiler
