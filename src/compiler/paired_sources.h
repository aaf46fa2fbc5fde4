// Which data layers of a net are read as one, so that images stay with their targets.
//
// A loss or a metric pairs two data layers if its prediction and its target each come from exactly
// one layer that reads files, and the two have one batch_size. Layers that share a partner are read
// together too, as an image is with two targets.
#pragma once

#include <vector>

#include "compiler/net_info.h"

namespace lockstep::inline compiler {

// The layers that are read together with this one, itself included. A prediction's comes first.
std::vector<int> paired_layers(const NetDescription& net, int layer);

// Whether any of these data layers mixes its samples.
bool any_mixes(const NetDescription& net, const std::vector<int>& layers);

// Throws Error if one of these layers has opened a source that does not have `size` samples.
void require_paired_size(const NetInfo& net, const std::vector<int>& layers, Index size);

// Puts these layers' plans in step, once all of them have opened their sources.
void align_paired_sources(NetInfo& net, const std::vector<int>& layers);

}  // namespace lockstep::inline compiler
