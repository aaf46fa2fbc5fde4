// Fetches the next block of work from memory a few lines at a time, while this one is computed. A
// processor's own prefetcher does not see past the block.
#pragma once

#include "device/cpu/simd/patch.h"
#include "device/cpu/simd/team.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

// Maps this small are likely to be in the last cache, from where fetching ahead only takes time.
inline bool maps_stay_in_cache(const Convolution& problem) {
  const auto& [pass, batch, inputs, outputs, y, x, groups] = problem;
  return batch * (y.input * x.input * inputs + y.output * x.output * outputs) <= (2 << 20);
}

class Lookahead {
 public:
  // The work has `parts` parts for each image, and a block takes `steps` calls of step().
  Lookahead(Index parts, Index steps) : parts_(parts), steps_(steps) {}

  // Asks for the share of the images that belongs to a block, moved down by some rows.
  void add(const Images& images, Range block, Index rows_down, bool is_written) {
    const Index row_size = images.width * images.channels;
    const Index image_size = images.height * row_size;
    const auto offset = [&](Index part) {
      return std::min(part * divide_up(image_size, kLine) / parts_ * kLine + rows_down * row_size,
                      images.batch * image_size);
    };
    const Index first = offset(block.first), end = offset(block.end());
    streams_[count_++] = {images.data, first, end, round_up(divide_up(end - first, steps_), kLine),
                          is_written};
  }

  [[gnu::always_inline]] void step() {
    if (count_ == 0) return;
    LOCKSTEP_UNROLLED for (auto& [data, next, end, pace, is_written] : streams_) {
      const Index stop = std::min(next + pace, end);
      for (Index i = next; i < stop; i += kLine)
        is_written ? prefetch_for_writing(data + i) : __builtin_prefetch(data + i, 0, 2);
      next = stop;
    }
  }

 private:
  struct Stream {
    const float* data;
    Index next;
    Index end;
    Index pace;
    bool is_written;
  };

  Index parts_;
  Index steps_;
  Stream streams_[2] = {};
  int count_ = 0;
};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
