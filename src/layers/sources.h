// What a net needs to know of a data layer before that layer is built.
#pragma once

#include <optional>

#include "lockstep/shape.h"
#include "proto/net.pb.h"

namespace lockstep::inline layers {

// The batch_size of a data layer that reads files. Nothing for any other layer.
std::optional<Index> file_batch_size(const proto::LayerParameter& config);

}  // namespace lockstep::inline layers
