// A thread that reads this rank's part of the coming batches into host memory.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "data/sample_stream.h"
#include "data/source.h"

namespace lockstep {

struct ReadingPlan {
  // This rank's part of a global batch.
  Part part_of(Index batch) const { return {batch, rank, ranks}; }

  SampleOrder order;
  RandomKey augmentation;
  BatchCursor cursor;
  int rank;
  int ranks;
};

// Batches fill a ring of slots in turn. Slots are taken, and later given back, in that order.
class Prefetcher {
 public:
  using Slot = std::vector<float*>;  // Room for a batch of each top.

  Prefetcher(Source& source, const ReadingPlan& plan, std::vector<Slot> slots);

  // Waits for the next batch, and returns its number of samples. Throws what reading it threw.
  Index take();
  void give_back();

 private:
  void work(const std::stop_token& stop);
  Index fill(Slot tops, const std::stop_token& stop);

  Source& source_;
  ReadingPlan plan_;
  std::vector<Slot> slots_;
  std::vector<Index> samples_;  // By slot.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::size_t filled_ = 0;
  std::size_t taken_ = 0;
  std::size_t given_back_ = 0;
  std::exception_ptr failure_;
  std::jthread worker_;
};

}  // namespace lockstep
