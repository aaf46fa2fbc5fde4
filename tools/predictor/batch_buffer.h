// Gathers samples into one batch in pinned memory, in the type and layout that they have.
#pragma once

#include <span>

#include "inference/model_runner.h"

namespace lockstep::predictor {

struct BatchSpec {
  Index samples;
  Fields fields;
  const PixelNormalization* normalization;  // Null unless a Transform has packed the samples.
};

// For one thread at a time.
class BatchBuffer {
 public:
  BatchBuffer(Device& device, BatchSpec spec);

  // The last sample fills a batch that is short. The result is valid until the next call.
  ModelInput fill(std::span<const Sample> samples);

 private:
  TensorRef gather(std::span<const Sample> samples, std::size_t field, const Buffer& buffer) const;

  BatchSpec spec_;
  Buffer values_;
  Buffer edits_;  // Null unless the samples are packed images.
};

}  // namespace lockstep::predictor
