// Reads this rank's part of the coming batches into host memory, on a pool of threads.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "core/thread_pool.h"
#include "data/reading_plan.h"

namespace lockstep::inline data {

// Batches fill a ring of slots, one slot for each BatchBuffers that the caller provides. The caller
// takes the batches in order, and later gives them back in the same order, which frees their slots
// for new ones. The threads share the samples of a batch, and what a sample holds depends only on
// its position in the stream, so neither their number nor their timing changes a batch.
class DataLoader {
 public:
  // The memory for a batch of each field. It is empty if shapes vary.
  using BatchBuffers = std::vector<std::byte*>;

  struct Batch {
    Index rows = 0;
    Fields fields;  // The shapes and types of one row.
    // The data set's index of each row's sample, or of each example in a packed row. It leaves out
    // the spare rows that hold none.
    std::vector<Index> indices;
    BatchBuffers arrays;
    std::map<Index, std::vector<std::string>> skipped;  // Errors of replaced samples, by row.
  };

  DataLoader(ReadingPlan plan, const std::vector<BatchBuffers>& buffers, int threads);
  DataLoader(const DataLoader&) = delete;
  DataLoader& operator=(const DataLoader&) = delete;
  // A thread that is stuck on a file is left behind, so that the job can still end.
  ~DataLoader();

  // Returns the first batch that has not been taken, or null if it is not ready in time. Rethrows
  // any error from reading it.
  const Batch* next(std::chrono::milliseconds timeout);
  // As next(), without a timeout. The watchdog is told which sample it waits for.
  const Batch& await_next();
  // Moves on to the following batch. The taken one stays valid until it is given back.
  void take() { ++taken_; }
  // Frees the slot of the oldest taken batch.
  void give_back();

 private:
  // Reads the sample at a position of the stream into a row of a batch.
  struct Job {
    Index row;
    Index position;
    PackedPass pass;  // If the row is packed, from the batch at `position`.
  };

  struct Slot {
    Batch batch;
    Sample kept;  // If shapes vary, the batch's arrays point into this.
    Index samples = 0;
    std::vector<Job> jobs;
    std::size_t claimed = 0;
    std::size_t done = 0;
    std::map<Index, std::exception_ptr> failures;  // By row.
  };

  Slot& slot(std::size_t batch) { return slots_[batch % slots_.size()]; }
  // The location of the sample whose read started first. Empty if none is being read.
  std::string oldest_read_location();
  bool has_unclaimed_job();
  void open_next_batch();
  void plan_rows(Slot& next);
  void plan_packed_row(Slot& next);
  void work(const std::stop_token& stop, const ReadingPlan& plan,
            std::shared_mutex& lifetime) noexcept;
  void store(Sample sample, Slot& slot, Index row) const;

  ReadingPlan plan_;
  std::vector<Slot> slots_;
  std::size_t taken_ = 0;

  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::condition_variable has_batch_;
  std::size_t opened_ = 0;
  std::size_t given_back_ = 0;
  std::atomic<Index> samples_read_ = 0;
  std::vector<Index> positions_in_flight_;

  // Workers hold this, shared, except while they read a sample. The destructor stops them and then
  // locks it, so a worker that was left behind sees the stop before it would touch the loader.
  std::shared_ptr<std::shared_mutex> lifetime_ = std::make_shared<std::shared_mutex>();
  ThreadPool pool_;
};

}  // namespace lockstep::inline data
