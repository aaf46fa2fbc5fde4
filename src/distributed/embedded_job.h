// The job of someone else's program, whose main we do not write. The first guest starts it. It
// ends in the program's MPI_Finalize, or else with the process.
#pragma once

#include <functional>

#include "distributed/job.h"

namespace lockstep::inline distributed {

class EmbeddedJob {
 public:
  // If the job ends before this guest does, `release` must destroy all that uses the job.
  explicit EmbeddedJob(std::function<void()> release);
  EmbeddedJob(const EmbeddedJob&) = delete;
  EmbeddedJob& operator=(const EmbeddedJob&) = delete;
  ~EmbeddedJob();

  // Throws Error once it has ended. Its world carries the last barrier, so split your own from it.
  Job& job() const;

  // Runs what all ranks do together. If there are several, an exception ends them all. Only in here
  // can a rank stall: between these calls, the program may take as long as it likes.
  void run(const std::function<void()>& work) const;

 private:
  static void start_job();
  static void end_job();

  std::function<void()> release_;
};

}  // namespace lockstep::inline distributed
