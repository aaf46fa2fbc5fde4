// A Resampling in two steps, so that a decoder can make only the pixels that it reads.
#pragma once

#include "data/images/resample.h"
#include "data/images/taps.h"

namespace lockstep::inline data {

class Resampler {
 public:
  // Each pixel of the source stands for `reduction` by `reduction` of those that `from` counts.
  explicit Resampler(const Resampling& resampling, Index reduction = 1);

  // The pixels of the source that are read.
  ImageRegion needed() const {
    return {rows_.start, columns_.start, {rows_.length(), columns_.length()}};
  }

  // `part` is the piece of the source that starts at (top, left), and holds needed().
  Image operator()(const Image& part, Index top = 0, Index left = 0) const;

 private:
  Size size_;
  bool only_crops_;
  Filter filter_;
  Taps rows_;
  Taps columns_;
};

// Throws unless the regions are as resample() requires for an image of this size.
void check_resampling(const Resampling& resampling, Size size);

}  // namespace lockstep::inline data
