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

// Each rank has a watchdog thread that watches its main thread, which may be stuck in any library.
// The watchdogs send heartbeats and faults to rank 0's, which decides when the job ends. Another
// rank decides for itself only while it is not connected, or once rank 0 has fallen silent, and
// then it waits a little longer, so that the job prints one message.
//
// The watchdog thread never blocks: it takes part in no collective, uses no device, and leaves
// warnings to another thread. A job has stalled only if no rank has advanced for the timeout, or a
// rank has sent no heartbeat for that long. Time in which the whole job is suspended does not
// count.
class Watchdog {
 public:
  // Prints the message and ends the job. It is called from any thread, and does not return.
  using Handler = std::function<void(const std::string& message, int status)>;

  // Watches the calling thread.
  Watchdog(int rank, double timeout, Handler end_job);

  void set_timeout(double seconds) { timeout_ = seconds; }

  // All ranks connect together, and disconnect together. `hosts` is by rank.
  void connect(MPI_Comm parent, const std::vector<std::string>& hosts);
  void disconnect();

  // Ends a job of several ranks, with this fault unless another rank's came first. Does not return.
  void report(const std::string& fault);
  int failure_status();

 private:
  void watch(const std::stop_token& stop);
  void exchange_messages(bool sends_heartbeat);
  // Returns the message that ends the job, or an empty one if the job may go on.
  std::string judge();
  int status() const;

  const int rank_;
  std::atomic<double> timeout_;
  Handler end_job_;
  ProgressTracker tracker_;

  std::mutex mutex_;
  std::unique_ptr<HeartbeatChannel> channel_;
  std::vector<RankState> states_;  // This rank's, and then those of the ranks that it hears from.
  std::string fault_;              // The first fault that another rank has reported.
  double seconds_since_fault_ = 0;
  bool has_warned_ = false;
  std::jthread thread_;
};

}  // namespace lockstep::inline distributed
