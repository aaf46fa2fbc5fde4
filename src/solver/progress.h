// A line on the terminal that shows how far a long job is.
#pragma once

#include <chrono>
#include <string>

#include "lockstep/shape.h"

namespace lockstep::inline solver {

// "Iteration 120 of 2400, 5130 images/s, 0:57 left".
std::string progress_text(Index iteration, Index iterations, double images_per_second,
                          double seconds_left);

// Does nothing unless a person is watching standard error.
class ProgressLine {
 public:
  explicit ProgressLine(bool wanted);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  void show(Index iteration, Index iterations, Index images_per_iteration);
  // Makes way for a line of the log.
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  bool enabled_;
  bool visible_ = false;
  Index first_iteration_ = -1;
  Clock::time_point started_;
  Clock::time_point shown_;
};

}  // namespace lockstep::inline solver
