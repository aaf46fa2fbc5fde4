// Finds the layers that could never learn because their weights are all zero.
//
// The top of such a layer is flat: it does not depend on the data. Caffe's gradient still gets to
// the layer, and it learns, unless every way from it to a loss is blocked. A ReLU blocks a flat
// bottom, since it has no slope there. So does another layer of zeros, since each of the two waits
// for the other. But once a flat blob is added to one that is not flat, as at the end of a residual
// branch, nothing after that sum blocks it.
#pragma once

#include <set>

#include "compiler/net_info.h"

namespace lockstep::inline compiler {

// `zero_layers` are the layers that have a weight of all zeros. Returns those of them that lead to
// a loss, but only by blocked ways.
std::set<int> find_dead_layers(const NetInfo& net, const std::set<int>& zero_layers);

}  // namespace lockstep::inline compiler
