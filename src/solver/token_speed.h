// How fast a net that packs texts trains.
#pragma once

#include <string>

#include "net/net.h"

namespace lockstep::inline solver {

// "9120 tokens/s, 41% of the peak", for the tokens of all ranks. The share counts the products with
// weights that real tokens need. So it leaves out attention, padding and what is recomputed.
std::string token_speed_text(const Net& net, double tokens_per_second);

}  // namespace lockstep::inline solver
