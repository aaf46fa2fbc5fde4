// Moves each block of adjacent positions of a channels-last array into the channels of one
// position.
#pragma once

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// A row is a block. Its columns are the block's elements in row-major order, and then zeros.
struct SpaceToDepth : MapKernel {
  static constexpr int kAxes = 3;

  // The channels count as a part of the last axis, which they lie next to.
  struct Axis {
    Divisor blocks;
    Divisor size;  // Of a block.
    Index extent = 1;
    Index pad = 0;  // The zeros before the first element.
  };

  std::array<Axis, kAxes> axes;
  TypedPointer space;
  TypedPointer depth;
  Index columns;
  bool is_inverse;  // Whether it writes `space`, except for the elements that no block covers.

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    Index sample = row;
    std::array<Index, kAxes> corner;
    for (int i = kAxes - 1; i >= 0; --i)
      corner[i] = axes[i].blocks.split(sample) * axes[i].size.value() - axes[i].pad;
    return [this, sample, corner, block = depth + row * columns](auto lanes) {
      const Axis& last = axes.back();
      Index line = lanes.column;
      Index along = last.size.split(line);
      Index start = start_of(line, sample, corner);
      FloatsOf<decltype(lanes)> values = is_inverse ? lanes.load(block) : 0;
      for (int lane = 0; lane < lanes.kCount; ++lane, ++along) {
        if (along == last.size.value()) along = 0, start = start_of(++line, sample, corner);
        const Index position = corner.back() + along;
        if (start < 0 || position < 0 || position >= last.extent) continue;
        if (is_inverse) {
          space.set(start + position, values[lane]);
        } else {
          values[lane] = space[start + position];
        }
      }
      if (!is_inverse) lanes.store(block, values);
    };
  }

  // A line runs along the last axis. Gives the offset in `space` of the whole line that has a
  // block's line, or -1 for a line of zeros.
  LOCKSTEP_HOST_DEVICE Index start_of(Index line, Index sample,
                                      const std::array<Index, kAxes>& corner) const {
    const Index y = corner[1] + axes[1].size.split(line), z = corner[0] + line;
    const bool is_inside =
        line < axes[0].size.value() && z >= 0 && z < axes[0].extent && y >= 0 && y < axes[1].extent;
    return is_inside ? ((sample * axes[0].extent + z) * axes[1].extent + y) * axes[2].extent : -1;
  }
};

}  // namespace lockstep::inline kernels
