// A graph of cuDNN's on one of its engines.
#pragma once

#include <cudnn.h>

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "lockstep/shape.h"

namespace cudnn_frontend::graph {
class Graph;
}

namespace lockstep::cuda {

inline constexpr Index kCudnnAlignment = 16;  // In bytes, for each array.

// The GPU that a plan is for.
struct CudnnTarget {
  cudnnHandle_t handle = nullptr;
  std::string card;
  int capability = 0;
  Index workspace_limit = 0;  // The most workspace that a convolution may take.
};

// The arrays' addresses, by id. A plan ignores those that its graph lacks.
using CudnnAddresses = std::unordered_map<Index, void*>;

// Copies share one plan.
class CudnnPlan {
 public:
  CudnnPlan(std::shared_ptr<cudnn_frontend::graph::Graph> graph, Index index)
      : graph_(std::move(graph)), index_(index) {}

  // cuDNN's name for the engine and its settings.
  std::string engine() const;
  // Whether building it runs a compiler.
  bool is_compiled_at_run_time() const;

  // Builds the plan, or says why not: the engine is ruled out, or refuses. The functions below need
  // a plan that was built.
  std::optional<std::string> refusal_to_build() const;
  bool build() const { return !refusal_to_build(); }
  Index workspace_bytes() const;
  // Runs on the handle's stream.
  void enqueue(cudnnHandle_t handle, CudnnAddresses& addresses, void* workspace) const;

 private:
  std::shared_ptr<cudnn_frontend::graph::Graph> graph_;
  Index index_;
};

}  // namespace lockstep::cuda
