// A pool of threads that reads this rank's part of the coming batches into host memory.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "data/reading_plan.h"

namespace lockstep::inline data {

// Batches fill a ring of slots in turn. They are taken, and later given back, in that order.
class DataLoader {
 public:
  using BatchBuffers = std::vector<std::byte*>;  // For a batch of each field. Empty if shapes vary.

  struct Batch {
    Index rows = 0;
    Fields fields;    // Of a row.
    Index index = 0;  // If shapes vary, that of its sample.
    BatchBuffers arrays;
    std::map<Index, std::vector<std::string>> skipped;  // By row.
  };

  DataLoader(ReadingPlan plan, const std::vector<BatchBuffers>& buffers, int threads);
  DataLoader(const DataLoader&) = delete;
  DataLoader& operator=(const DataLoader&) = delete;
  ~DataLoader();

  // The first batch that is not taken, or null if it is not ready in time. Throws what reading it
  // threw.
  const Batch* next(std::chrono::milliseconds patience);
  void take() { ++taken_; }
  void give_back();

  // Waits for as long as it takes, and lets the watchdog see for which sample.
  const Batch& await_next();

 private:
  struct Job {
    Index row;
    Index position;
  };

  struct Slot {
    Batch batch;
    Sample kept;  // If shapes vary, the batch lies here.
    Index samples = 0;
    std::vector<Job> jobs;
    std::size_t claimed = 0;
    std::size_t done = 0;
    std::map<Index, std::exception_ptr> failures;  // By row.
  };

  // One that is stuck on a file is left behind when the loader ends. Whichever of the two clears
  // `is_reading` first decides whether it may still touch the loader.
  struct Worker {
    std::shared_ptr<std::atomic<bool>> is_reading;
    std::jthread thread;
  };

  Slot& slot(std::size_t batch) { return slots_[batch % slots_.size()]; }
  // The place and path of the sample that has been in hand for longest. Empty if there is none.
  std::string oldest_reading();
  bool has_unclaimed_job();
  void open_next_batch();
  void work(const std::stop_token& stop, const ReadingPlan& plan, std::atomic<bool>& is_reading);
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
  std::vector<Index> in_hand_;  // Positions.
  std::vector<Worker> workers_;
};

}  // namespace lockstep::inline data
