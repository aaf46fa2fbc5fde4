// The names under which files hold a net's parameters.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "net/net.h"

namespace lockstep::inline net {

struct NamedBlob {
  std::string name;
  int layer;
  ParameterUse use;
};

// Every blob of the net, in order. Blobs have the same name only if a `param` block ties them.
std::vector<NamedBlob> named_blobs(const Net& net);

using NamedParameters = std::map<std::string, ParameterUse>;

// The parameters for which `is_wanted` holds, each in the shape of its first use.
NamedParameters named_parameters(const Net& net,
                                 const std::function<bool(const Parameter&)>& is_wanted);

// Tensors that read these parameters' parts of an arena.
LazyTensors lazy_tensors(const ParameterStore& store, const NamedParameters& parameters,
                         const float* arena);

// The error message for the first layer that would not find its own blobs again in a file of this
// format. Empty if there is no such layer.
std::string name_unfit_for_safetensors(const Net& net);
std::string name_unfit_for_hdf5(const Net& net);

}  // namespace lockstep::inline net
