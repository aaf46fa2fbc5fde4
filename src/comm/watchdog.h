// Brings the faults of all ranks to one place, so that a job ends with one message.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "comm/mpi_handle.h"

namespace lockstep {

// A thread on rank 0 listens for the others, because its main thread may be waiting for one of
// them in a collective.
class Watchdog {
 public:
  // Called once in the whole job, from any thread. It is expected to end the job.
  using Handler = std::function<void(const std::string& message)>;

  Watchdog(MPI_Comm parent, Handler handler);

  void report(const std::string& message);

 private:
  void listen(const std::stop_token& stop);
  void handle(const std::string& message);

  MpiHandle channel_;
  Handler handler_;
  std::once_flag handled_;
  std::jthread listener_;
};

}  // namespace lockstep
