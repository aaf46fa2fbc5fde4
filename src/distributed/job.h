// This process's membership of a job, from the start of MPI to its end.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "distributed/process_group.h"

namespace lockstep::inline distributed {

class Watchdog;

// Returns this process's rank from the launcher's variables, which work before MPI has started.
// Returns nothing for a process that runs alone.
std::optional<int> launched_rank();

// If no rank makes progress for `timeout` seconds, the job prints why and ends the process.
class Job {
 public:
  using Printer = std::function<void(const std::string& message)>;
  static constexpr double kDefaultTimeout = 600;

  // Starts MPI, or joins the program's, if a launcher started this process. Otherwise the job is
  // this one rank. It finalizes only an MPI that it has started. Throws Error for one of several
  // tasks that MPI does not connect.
  explicit Job(Printer print_fault, double timeout = kDefaultTimeout);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  ProcessGroup& world() const { return *world_; }
  void set_timeout(double seconds);
  // Leaves MPI_Finalize to the caller in any case.
  void disown_mpi() { owns_mpi_ = false; }

  // Has the job's first fault printed, once, and returns the status to end with. With several
  // ranks, all of them end at once and this does not return.
  int fail(const std::string& message);

  // Waits for the other ranks, any of which may still fail.
  void finish();

 private:
  void start_mpi();
  [[noreturn]] void end(const std::string& message, int status);

  Printer print_fault_;
  std::mutex ending_;
  std::unique_ptr<ProcessGroup> world_;
  std::atomic<bool> uses_mpi_ = false;
  bool owns_mpi_ = false;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace lockstep::inline distributed
