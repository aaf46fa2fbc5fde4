// The line that shows how far a long job is, and how long it still needs.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "lockstep/shape.h"

namespace lockstep::inline core {

struct Progress {
  Index done;  // In steps, such as iterations or inputs.
  Index total;
  double items_per_second;
  double seconds_left;
};

// "Iteration 120 of 2400, 5130 images/s, 0:57 left".
std::string training_progress_text(const Progress& progress);
// "120 of 2400 inputs (5%), 40.0 a second, 0:00:57 left", for the unit "inputs".
std::string counting_progress_text(const Progress& progress, std::string_view unit);

// Measures a job's speed since the first update, and decides when a line is due.
class ProgressLine {
 public:
  enum class Output {
    None,
    // One line that is rewritten four times a second, but only if standard error is a terminal.
    Terminal,
    // Lines of the log: often at first, then every half minute, and a last one at the end.
    Log,
  };

  ProgressLine(Output output, std::function<std::string(const Progress&)> text_of);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  // The first call only starts the clock.
  void update(Index done, Index total, Index items_per_step = 1);
  // Clears the line on the terminal, to make way for a line of the log.
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  bool is_due(Clock::time_point now, bool is_complete) const;

  Output output_;
  std::function<std::string(const Progress&)> text_of_;
  std::optional<Index> first_done_;
  Index shown_done_ = 0;
  Clock::time_point started_;
  Clock::time_point shown_;
  bool is_visible_ = false;
};

}  // namespace lockstep::inline core
