// Passes batches from the root of a tensor-parallel group to its other ranks, which must all run
// the same ones.
#pragma once

#include "distributed/process_group.h"
#include "inference/replica.h"

namespace lockstep::predictor {

// For one thread at a time. A short message announces each batch, so a rank sleeps until one comes.
class BatchRelay {
 public:
  // `normalization` is null unless a Transform has packed the samples.
  BatchRelay(ProcessGroup& ranks, const PixelNormalization* normalization)
      : ranks_(ranks), normalization_(normalization) {}

  // For the root. The batch is in host memory.
  void send(const ModelInput& batch, const std::stop_token& stop);
  // For the root: tells the others that no more batches will come.
  void close();

  // For the others. Returns nothing after close(). The batch is valid until the next call.
  std::optional<ModelInput> receive();

 private:
  void announce(const std::string& fields, const std::stop_token& stop);

  ProcessGroup& ranks_;
  const PixelNormalization* normalization_;
  std::array<std::vector<std::byte>, 2> received_;  // The values, and any edits of images.
};

}  // namespace lockstep::predictor
