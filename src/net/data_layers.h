// Where a data layer's samples lie in the stream that it shares with the layers paired with it.
#pragma once

#include "compiler/net_info.h"

namespace lockstep::inline net {

// The plan that reads this layer and its paired layers as one, from the batch at `position` of the
// net's cursor on.
ReadingPlan plan_from(const NetInfo& net, int layer, Index position);

// Where this layer's fields start among those of that plan.
Index first_field(const NetInfo& net, int layer);

// The location, in this layer's data set, of the sample that has `index` in that plan.
std::string sample_location(const NetInfo& net, int layer, Index index);

}  // namespace lockstep::inline net
