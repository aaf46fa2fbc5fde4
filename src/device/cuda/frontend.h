// What the graphs that cudnn-frontend builds have in common. It is slow to compile, so all files
// that include this are compiled as one.
#pragma once

#include <cudnn_frontend.h>

#include "core/layout.h"
#include "device/cuda/cudnn_plan.h"

namespace lockstep::cuda {

namespace frontend = cudnn_frontend;
using CudnnGraph = frontend::graph::Graph;
using CudnnArray = std::shared_ptr<frontend::graph::Tensor_attributes>;
using Note = frontend::NumericalNote_t;

struct CudnnArrayForm {
  Index id;
  std::vector<Index> extents;
  std::vector<Index> strides;
  DataType type;
};

// The graph computes, and keeps its inner values, in FP32.
std::shared_ptr<CudnnGraph> start_graph(DataType type, const CudnnTarget& target);
CudnnArray add_input(CudnnGraph& graph, const CudnnArrayForm& form);
void set_output(const CudnnArray& array, const CudnnArrayForm& form);

// Returns the plans in the order of cuDNN's heuristics, not yet built. Throws std::runtime_error if
// cuDNN rejects the graph. Plans with an unwanted note are listed, but do not build.
std::vector<CudnnPlan> engines_of(const std::shared_ptr<CudnnGraph>& graph,
                                  const CudnnTarget& target, const std::vector<Note>& unwanted);

}  // namespace lockstep::cuda
