// A graph made ready to replay: a flat list of steps, with their memory.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "graph/passes/plan_memory.h"
#include "runtime/executor.h"
#include "runtime/step.h"

namespace lockstep::inline runtime {

struct LayerNames {
  std::string name;   // Names the layer's steps.
  std::string place;  // Goes in front of the layer's errors.
};

class Program {
 public:
  using NamesOf = std::function<LayerNames(int layer)>;

  // Returns the workspace that a program of this graph would need on each stream.
  static std::array<Index, kStreamCount> workspace_bytes(const Graph& graph,
                                                         const Executor& executor,
                                                         const Target& target,
                                                         const NamesOf& names_of);

  Program(const Graph& graph, const MemoryPlan& plan, Executor& executor, const Target& target,
          const NamesOf& names_of);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { executor_.synchronize_noexcept(); }

  const std::vector<Step>& steps() const { return steps_; }
  bool has_collectives() const { return has_collectives_; }
  // The executor's captured routine for the passes that run the same steps as this one.
  Replay& replay(const MicroStep& pass) const { return replays_[{pass.first, pass.last}]; }
  // Whether it keeps scratch memory alive that the executor has outgrown.
  bool is_outgrown() const { return scratch_ != executor_.scratch(); }
  // The address of a persistent or external value.
  float* address(ValueId id) const { return static_cast<float*>(addresses_[id]); }

 private:
  void place_values(const Graph& graph, const MemoryPlan& plan);

  Executor& executor_;
  Buffer persistent_;
  Buffer scratch_;
  std::vector<void*> addresses_;
  std::vector<Step> steps_;
  bool has_collectives_ = false;
  mutable std::map<std::pair<bool, bool>, Replay> replays_;
};

}  // namespace lockstep::inline runtime
