// Gives a job's parts to whichever rank asks next, and logs how far all ranks are.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>

#include "core/progress.h"
#include "core/thread_pool.h"
#include "distributed/process_group.h"

namespace lockstep::predictor {

// Rank 0 holds the queue, and answers the other ranks on a thread of its own, so they never wait
// for it to finish a batch. Each part is handed out exactly once.
class WorkQueue {
 public:
  // All ranks call this together, but only rank 0's arguments are used. `inputs` is how many inputs
  // the parts have in all, and `unit` is what the log calls them.
  WorkQueue(ProcessGroup& world, std::vector<Index> parts, Index inputs, std::string unit);

  // Returns the next part, or nothing once all parts have been handed out.
  std::optional<Index> take();
  // Reports that this rank has finished this many more inputs.
  void advance(Index inputs);
  // Waits until all ranks have called it.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;
  enum Tag { kProgress, kRequest, kFinished };

  void send_to_root(Tag tag);
  void serve_other_ranks(const std::stop_token& stop);
  std::optional<Index> next_part();
  void count(Index inputs);

  ProcessGroup& world_;
  Index unreported_ = 0;
  Clock::time_point last_report_ = Clock::now();

  // Only rank 0 uses the members below.
  std::mutex mutex_;
  std::vector<Index> parts_;
  std::size_t handed_out_ = 0;
  Index inputs_;
  Index done_ = 0;
  ProgressLine progress_;
  std::atomic<bool> others_have_finished_ = false;
  std::optional<ThreadPool> server_;
};

}  // namespace lockstep::predictor
