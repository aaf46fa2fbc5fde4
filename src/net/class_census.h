// Finds a data set in which ignore_label leaves only one class, as it does with masks of 0 and 255.
// Any net would get a perfect score on such a set.
#pragma once

#include "compiler/net_info.h"
#include "distributed/process_group.h"

namespace lockstep::inline net {

// Throws Error if a loss or a metric ignores some labels of a set of files, and fewer than two
// classes remain. It reads only until it has seen two. All ranks call this together, and share the
// reading.
void require_two_classes(const NetInfo& net, ProcessGroup& world);

}  // namespace lockstep::inline net
