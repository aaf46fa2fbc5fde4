// Turns the bytes of a batch of images into normalised floats, channels-last.
#pragma once

#include <cstdint>

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// A rectangle in pixels. `bottom` and `right` are exclusive.
struct Box {
  std::int32_t top = 0;
  std::int32_t left = 0;
  std::int32_t bottom = 0;
  std::int32_t right = 0;
};

// The augmentations that the loader chose for an image, but could not apply to its bytes.
struct ImageEdits {
  Box shown;   // The result is 0 outside this box.
  Box erased;  // The result is 0 inside this box.
  Box pasted;  // CutMix: inside this box, the result is the partner image.
  std::int32_t mean_start = 0;
  float own_weight = 1;  // Mixup: this image's weight. The partner has the rest.
};

// A row is a line of an image, and a column one channel of one pixel.
struct UnpackImages : MapKernel {
  const std::uint8_t* bytes;
  const float* floats;  // The pixels, if `bytes` is null.
  const ImageEdits* edits;
  const float* partners;  // For each image, the one that it is mixed with. May be null.
  const float* means;
  const float* scales;  // One for each column.
  float* result;
  Divisor height;
  Index columns;
  Index channels;
  Index mean_pitch;  // The distance between two lines of `means`.

  // The columns of a line that lie in a box.
  struct Run {
    template <int N>
    LOCKSTEP_HOST_DEVICE Pack<N> choose(Lanes<N> lanes, Pack<N> inside, Pack<N> outside) const {
      if (lanes.column >= end || lanes.column + N <= first) return outside;
      if (lanes.column >= first && lanes.column + N <= end) return inside;
      for (int lane = 0; lane < N; ++lane) {
        if (lanes.column + lane >= first && lanes.column + lane < end) outside[lane] = inside[lane];
      }
      return outside;
    }

    Index first;
    Index end;
  };

  struct Line {
    Index start;
    const float* mean;
    Run shown;
    Run erased;
  };

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    Index image = row;
    const Index y = height.split(image);
    const Index partner = partners != nullptr ? static_cast<Index>(partners[image]) : image;
    return [this, own = line(image, y), other = line(partner, y),
            pasted = run(edits[image].pasted, y), weight = edits[image].own_weight](auto lanes) {
      auto values = normalized(own, lanes);
      if (partners != nullptr) {
        const auto others = normalized(other, lanes);
        values = pasted.choose(lanes, others, weight * values + (1 - weight) * others);
      }
      lanes.store(result + own.start, values);
    };
  }

  LOCKSTEP_HOST_DEVICE Run run(const Box& box, Index y) const {
    if (y < box.top || y >= box.bottom) return {0, 0};
    return {box.left * channels, box.right * channels};
  }

  LOCKSTEP_HOST_DEVICE Line line(Index image, Index y) const {
    const ImageEdits& edit = edits[image];
    return {(image * height.value() + y) * columns, means + edit.mean_start + y * mean_pitch,
            run(edit.shown, y), run(edit.erased, y)};
  }

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<N> normalized(const Line& from, Lanes<N> lanes) const {
    Pack<N> values =
        bytes != nullptr ? lanes.load(bytes + from.start) : lanes.load(floats + from.start);
    values = (values - lanes.load(from.mean)) * lanes.load(scales);
    return from.shown.choose(lanes, from.erased.choose(lanes, Pack<N>(0), values), Pack<N>(0));
  }
};

}  // namespace lockstep::inline kernels
