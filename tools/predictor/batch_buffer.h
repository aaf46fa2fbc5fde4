// Gathers samples into one batch in pinned memory, in the type and layout that they have.
#pragma once

#include "inference/model_runner.h"
#include "predictor/batcher.h"

namespace lockstep::predictor {

// For one thread at a time.
class BatchBuffer {
 public:
  // `normalization` is null unless a Transform has packed the samples.
  BatchBuffer(Device& device, const PixelNormalization* normalization)
      : device_(device), normalization_(normalization) {}

  // The result is valid until the next call.
  ModelInput fill(const Batch& batch, std::span<const Sample> samples);

 private:
  struct Storage {
    Buffer buffer;
    Index bytes = 0;
  };

  TensorRef gather(const Batch& batch, std::span<const Sample> samples, std::size_t field,
                   Storage& storage);

  Device& device_;
  const PixelNormalization* normalization_;
  Storage values_;
  Storage edits_;
};

}  // namespace lockstep::predictor
