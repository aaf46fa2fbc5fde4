// Random changes of brightness, contrast, saturation and hue.
#pragma once

#include "data/images/image.h"
#include "data/rng.h"
#include "proto/sources.pb.h"

namespace lockstep::inline data {

void check_color_jitter(const proto::ColorJitterParameter& config);

// Makes the four changes in a random order. All frames of a stack get the same ones, and an image
// without colours only the first two.
void jitter_colors(Image& image, bool has_colors, const proto::ColorJitterParameter& config,
                   Rng& rng);

}  // namespace lockstep::inline data
