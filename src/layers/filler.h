// Caffe's fillers: the first values of a parameter.
#pragma once

#include <optional>

#include "core/random.h"
#include "lockstep/tensor.h"
#include "proto/blob.pb.h"

namespace lockstep::inline layers {

proto::FillerParameter constant_filler(float value);

// Throws Error if the filler is unknown, or does not suit the shape.
void check_filler(const proto::FillerParameter& filler, const Shape& shape);

// Whether its values depend on the seed.
bool is_random(const proto::FillerParameter& filler);

// The distribution of every element, if they are drawn independently from one.
std::optional<Distribution> distribution_of(const proto::FillerParameter& filler,
                                            const Shape& shape);

// For a sparse gaussian: each input keeps `sparse` of its outputs, on average.
Distribution sparsity_mask(const proto::FillerParameter& filler, const Shape& shape);

Tensor fill(const proto::FillerParameter& filler, const Shape& shape, RandomKey key);

}  // namespace lockstep::inline layers
