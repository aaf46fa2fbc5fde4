// The job of a program that uses Lockstep as a library, and whose main we do not write.
#pragma once

#include <functional>

#include "distributed/job.h"

namespace lockstep::inline distributed {

// A handle to the process's one Job. The first handle starts the job, which outlives all handles:
// it ends in the program's MPI_Finalize, or else with the process.
class EmbeddedJob {
 public:
  // If the job ends before this handle does, `release` must destroy all that uses the job.
  explicit EmbeddedJob(std::function<void()> release);
  EmbeddedJob(const EmbeddedJob&) = delete;
  EmbeddedJob& operator=(const EmbeddedJob&) = delete;
  ~EmbeddedJob();

  // Throws Error once the job has ended.
  Job& job() const;

  // Runs what all ranks do together. If there are several, an exception ends them all. Only in here
  // can a rank stall: between these calls, the program may take as long as it likes.
  void run(const std::function<void()>& work) const;

 private:
  struct Shared;

  static Shared& shared();
  static void start_job();
  static void end_job();

  std::function<void()> release_;
};

}  // namespace lockstep::inline distributed
