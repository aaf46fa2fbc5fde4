// Random numbers that depend on a sample's place in the stream, not on the rank that holds it.
#pragma once

#include "core/random.h"
#include "kernels/pass_scalars.h"
#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// A row is a sample, or a token of packed examples.
struct RandomFill : MapKernel {
  float* result;
  const PassScalars* pass;
  RandomKey key;
  Distribution distribution;
  Index first_sample;  // The index of this rank's first sample in the global batch.
  Index sample_size;
  // For each token: its example's index in the global batch, and its position in that example.
  const float* examples = nullptr;
  const float* positions = nullptr;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    const bool is_token = examples != nullptr;
    const Index sample =
        pass->position + (is_token ? static_cast<Index>(examples[row]) : first_sample + row);
    const Index first =
        is_token ? static_cast<Index>(positions[row]) * round_up(sample_size, 4) : 0;
    return [this, row, sample, first](auto lanes) {
      FloatsOf<decltype(lanes)> values;
      RandomWords words{};
      for (int lane = 0; lane < lanes.kCount; ++lane) {
        const Index element = first + lanes.column + lane;
        if (lane % 4 == 0) words = key.words(sample, element / 4);
        values[lane] = distribution.draw(words, lanes.kCount < 4 ? element % 4 : lane % 4);
      }
      lanes.store(result + row * sample_size, values);
    };
  }
};

}  // namespace lockstep::inline kernels
