// Reading a window from convolution_param or pooling_param.
#pragma once

#include <google/protobuf/message.h>

#include "lockstep/ops.h"

namespace lockstep::inline layers {

// The numbers of `field` for each spatial axis: from one value, one for each axis, or the pair
// `<stem>_h` and `<stem>_w`. Without any of them it is `fallback`, or an error if that is negative.
std::vector<Index> per_axis(const google::protobuf::Message& config, const std::string& field,
                            const std::string& stem, int axes, Index fallback);

}  // namespace lockstep::inline layers
