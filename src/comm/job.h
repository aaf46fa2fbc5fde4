// This process's membership of a job, from the start of MPI to its end.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "comm/communicator.h"

namespace lockstep {

class Watchdog;

class Job {
 public:
  using Printer = std::function<void(const std::string& message)>;

  // Starts MPI if a launcher started this process. Otherwise the job is this one rank.
  explicit Job(Printer print_fault);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  Communicator& world() const { return *world_; }

  // Has the job's first fault printed, once. With several ranks, all of them then end with status 1
  // and this does not return.
  void fail(const std::string& message);

  // Waits for the other ranks, any of which may still fail.
  void finish();

 private:
  Printer print_fault_;
  std::unique_ptr<Communicator> world_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace lockstep
