// Computes an operation graph of cuDNN's, one operation after another.
//
// It knows the operations and not the patterns, so a convolution with its epilogue and the twenty
// operations of attention's backward pass go through the same code.
#pragma once

#include "simulator/libraries/cudnn_descriptor.h"
#include "simulator/operation.h"

namespace lockstep::simulator {

struct Engine {
  Index workspace_bytes = 0;
  bool uses_tensor_cores = false;
  bool is_deterministic = true;
};

// One execution of the graph on the arrays of a variant pack. Throws Fault if they do not suit it.
Operation cudnn_operation(const std::shared_ptr<const Descriptor>& graph, const Engine& engine,
                          const Descriptor& variant_pack);

}  // namespace lockstep::simulator
