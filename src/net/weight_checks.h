// Checks a net's weights before its first pass. The constructor cannot do that, since a script may
// still fill layers afterwards.
#pragma once

#include <string_view>

#include "net/net.h"

namespace lockstep::inline net {

// Whether this blob of a layer needs no weights from a file, because the net's description fixes
// its values: it names a filler that draws nothing, or it is a bias beside weights that do.
bool has_fixed_filler(const ParameterTable& parameters, int layer, std::size_t blob);

inline constexpr std::string_view kOwnWeightsRemedy =
    "Layers match by name: use this net's weights, rename the layer, or give it a fixed filler "
    "such as bilinear.";

// For a net whose results are reported. Throws Error, which ends with `remedy`, for a layer that
// has got no weights and has no fixed filler.
void require_weights(const Net& net, std::string_view remedy = kOwnWeightsRemedy);

// For a solver's test net: gives it the labels of `training`, and requires weights for the layers
// that it does not share with that net.
void prepare_test_net(Net& net, const Net& training);

// Checks each weight that names no filler and is all zero. A frozen one throws Error, unless a file
// gave the zeros. A trainable one is filled with xavier if it could never learn. The result depends
// only on the weights and the seed. All ranks call this together.
void prepare_weights_for_training(Net& net, ProcessGroup& world);

}  // namespace lockstep::inline net
