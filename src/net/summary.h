// A net's shapes, sizes and costs, as text and as a drawing.
#pragma once

#include <string>
#include <vector>

#include "net/net.h"

namespace lockstep::inline net {

// A line for each top, and then the totals.
std::vector<std::string> summary_lines(const Net& net);

// For Graphviz.
std::string to_dot(const Net& net);

}  // namespace lockstep::inline net
