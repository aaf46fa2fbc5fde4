// Random numbers that depend on a sample's place in the stream, not on the rank that holds it.
#pragma once

#include "core/random.h"
#include "kernels/pass_scalars.h"
#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// A row is a sample.
struct RandomFill : MapKernel {
  float* result;
  const PassScalars* pass;
  RandomKey key;
  Distribution distribution;
  Index first_sample;  // The index of this rank's first sample in the global batch.
  Index sample_size;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, row, sample = pass->position + first_sample + row](auto lanes) {
      FloatsOf<decltype(lanes)> values;
      RandomWords words{};
      for (int lane = 0; lane < lanes.kCount; ++lane) {
        const Index element = lanes.column + lane;
        if (lane % 4 == 0) words = key.words(sample, element / 4);
        values[lane] = distribution.draw(words, lanes.kCount < 4 ? element % 4 : lane % 4);
      }
      lanes.store(result + row * sample_size, values);
    };
  }
};

}  // namespace lockstep::inline kernels
