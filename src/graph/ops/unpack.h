// The op that a batch of images enters a net through.
#pragma once

#include "device/device.h"
#include "graph/graph.h"

namespace lockstep::inline graph {

struct PackedImages {
  Value pixels;    // Bytes or floats, channels-last.
  Value edits;     // An ImageEdits for each image.
  Value partners;  // Empty unless images are mixed.
  Value means;     // The lines of a mean image, or one line that serves for all lines.
  Value scales;    // One line.
};

// Returns the first `count` images, normalised. Any further images only serve as mixing partners.
Value unpack_images(const PackedImages& images, Index count);

// PackedImages in device memory, for a caller that has no graph.
struct PackedArrays {
  const void* pixels;
  DataType pixel_type;
  const void* edits;
  const float* partners = nullptr;
  const float* means;
  Shape means_shape;
  const float* scales;
};

// The result has this shape, and the channels-last layout.
std::unique_ptr<Routine> plan_unpacking(Device& device, const PackedArrays& images, float* result,
                                        const Shape& shape);

}  // namespace lockstep::inline graph
