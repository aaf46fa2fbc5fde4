// Hands the activations of a pipeline's stages from one rank's device to the next one's.
#pragma once

#include <mutex>
#include <optional>

#include "distributed/context.h"
#include "predictor/object_pool.h"

namespace lockstep::predictor {

// Returns views of blobs that lie end to end, in the order of their names.
ArrayViews views_into(const float* values, const Shapes& shapes);

// One rank's links to the ranks before and after it. Any number of threads may use it.
//
// A transfer starts with an empty host message, which carries the tag. Only once the receiver has
// taken that, with a free buffer in hand, do both ranks start the device's Send and Receive. So the
// two match in order, neither waits for a stage to compute, and a thread that is stopped is never
// inside NCCL. One thread at a time uses the device. A transfer may then queue behind another of
// its rank, but that cannot deadlock, since the ranks form a line and not a ring.
class StageLink {
 public:
  // Device memory for one batch: a stage's inputs and then, in their place, its outputs.
  struct Batch {
    Buffer memory;
    std::unique_ptr<Routine> receive;
    std::unique_ptr<Routine> send;
  };

  // The link takes over the context's device, to which its world must be bound. It has room for
  // `batches` at once. The first rank receives no `inputs`, and the last sends no `outputs`.
  StageLink(const Context& context, const Shapes& inputs, const Shapes& outputs, int batches);
  StageLink(const StageLink&) = delete;
  StageLink& operator=(const StageLink&) = delete;
  ~StageLink() { synchronize_noexcept(*stream_); }

  // Waits until a batch is free.
  ObjectPool<Batch>::Lease acquire() { return batches_.acquire(); }

  // Waits for the previous rank's next batch, and returns its tag, or nothing after close().
  std::optional<int> receive(Batch& batch, const std::stop_token& stop);
  ArrayViews inputs_in(const Batch& batch) const;

  // Copies a session's outputs, after which that session may run again.
  void store_outputs(Batch& batch, const ArrayViews& outputs);
  // Returns when the next rank has the batch. The tag is from 1 to ProcessGroup::kLargestTag.
  void send(Batch& batch, int tag, const std::stop_token& stop);

  // For the first rank: tells all others that no more batches will come.
  void close();

 private:
  void transfer(Routine& routine);

  ProcessGroup& ranks_;
  Shapes inputs_;
  std::unique_ptr<Stream> stream_;
  ObjectPool<Batch> batches_;

  std::mutex receiving_;  // Held from a host message to the end of its Receive.
  std::mutex sending_;    // Held from a host message to the end of its Send.
  std::mutex device_;     // Held while the stream is used, and taken last.
};

}  // namespace lockstep::predictor
