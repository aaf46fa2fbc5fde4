// Ends a job that has failed or stalled, with one message.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "distributed/heartbeat_channel.h"
#include "distributed/stall.h"

namespace lockstep::inline distributed {

// Each rank has a thread that watches its main thread, which may be stuck in any library. These
// send their state and their faults to rank 0's, which judges. They judge for themselves only while
// they are not connected, or if rank 0 falls silent.
class Watchdog {
 public:
  // Prints the message and ends the job. It is called from any thread, and does not return.
  using Handler = std::function<void(const std::string& message, int status)>;

  // Watches the calling thread.
  Watchdog(int rank, double timeout, Handler end_job);

  void set_timeout(double seconds) { timeout_ = seconds; }

  // All ranks call these two together. `hosts` is by rank.
  void connect(MPI_Comm parent, const std::vector<std::string>& hosts);
  void disconnect();

  // For a job of several ranks. Does not return.
  void report(const std::string& fault);
  int failure_status();

 private:
  void watch(const std::stop_token& stop);
  void exchange_messages(bool sends_heartbeat);
  // The message that ends the job, if it must end now.
  std::string judge();
  int status() const;

  const int rank_;
  std::atomic<double> timeout_;
  Handler end_job_;
  ProgressTracker tracker_;

  std::mutex mutex_;
  std::unique_ptr<HeartbeatChannel> channel_;
  std::vector<RankState> states_;  // This rank's, and then those of the ranks that it hears from.
  std::string fault_;              // The first that another rank has told of.
  double seconds_since_fault_ = 0;
  bool has_warned_ = false;
  std::jthread thread_;
};

}  // namespace lockstep::inline distributed
