// Which layers draw random numbers while they train.
#pragma once

#include "proto/net.pb.h"

namespace lockstep::inline layers {

// Whether the layer's tops are random in the TRAIN phase, as those of a Dropout are.
bool is_random_in_training(const proto::LayerParameter& layer);

}  // namespace lockstep::inline layers
