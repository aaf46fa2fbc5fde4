// The operations and attributes of cuDNN's graphs that are simulated.
#pragma once

#include "simulator/libraries/cudnn_descriptor.h"

namespace lockstep::simulator {

// The attributes of an operation that are its tensors. An input may be missing.
struct Signature {
  const char* name;  // Of a graph that has this operation, if it gives the graph its name.
  std::vector<Descriptor::Attribute> inputs;
  std::vector<Descriptor::Attribute> outputs;
};

Signature signature_of(const Descriptor& operation);

// Throws Fault if the operation, or a part of it, has a setting that the simulator would ignore.
void require_simulated(const Descriptor& operation);

}  // namespace lockstep::simulator
