// A net's shapes, sizes and costs, as text and as a drawing.
#pragma once

#include <string>
#include <vector>

#include "compiler/net_info.h"

namespace lockstep::inline compiler {

// A line for each top, and then the totals.
std::vector<std::string> summary_lines(const NetInfo& net);

// For Graphviz.
std::string to_dot(const NetInfo& net);

}  // namespace lockstep::inline compiler
