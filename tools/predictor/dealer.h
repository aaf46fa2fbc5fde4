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

// Rank 0 answers on a thread of its own, so a rank never waits for it to finish a batch.
class Dealer {
 public:
  // All ranks call this together. Only rank 0's parts, which have this many inputs, count.
  // `unit` is the log's word for those.
  Dealer(ProcessGroup& world, std::vector<Index> parts, Index inputs, std::string unit);

  // Nothing once all are given out.
  std::optional<Index> take();
  // This rank has finished so many more.
  void advance(Index inputs);
  // Waits until all ranks have called it.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;
  enum Tag { kProgress, kRequest, kFinished };

  void tell(Tag tag);
  void answer_others(const std::stop_token& stop);
  std::optional<Index> next_part();
  void count(Index inputs);

  ProcessGroup& world_;
  Index untold_ = 0;
  Clock::time_point last_report_ = Clock::now();

  // Those of rank 0.
  std::mutex mutex_;
  std::vector<Index> parts_;
  std::size_t given_ = 0;
  Index inputs_;
  Index done_ = 0;
  ProgressLine progress_;
  std::atomic<bool> others_have_finished_ = false;
  std::optional<ThreadPool> server_;
};

}  // namespace lockstep::predictor
