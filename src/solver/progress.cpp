#include "solver/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <utility>

namespace lockstep::inline solver {
namespace {

// mpirun passes a rank's standard error through a pipe, so there its own is the one that counts.
bool is_watched() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return isatty(STDERR_FILENO) != 0;
  std::error_code ignored;
  const std::string target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/2", getppid()), ignored);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

}  // namespace

std::string progress_text(Index iteration, Index iterations, double images_per_second,
                          double seconds_left) {
  const long seconds = std::lround(seconds_left);
  const std::string minutes = seconds < 3600
                                  ? fmt::format("{}", seconds / 60)
                                  : fmt::format("{}:{:02}", seconds / 3600, seconds / 60 % 60);
  return fmt::format("Iteration {} of {}, {:.{}f} images/s, {}:{:02} left", iteration, iterations,
                     images_per_second, images_per_second < 100 ? 1 : 0, minutes, seconds % 60);
}

ProgressLine::ProgressLine(bool wanted) : enabled_(wanted && is_watched()) {}

void ProgressLine::show(Index iteration, Index iterations, Index images_per_iteration) {
  if (!enabled_) return;
  const Clock::time_point now = Clock::now();
  if (first_iteration_ < 0) {
    first_iteration_ = iteration;
    started_ = shown_ = now;
  }
  if (now - shown_ < std::chrono::milliseconds(250)) return;
  shown_ = now;
  visible_ = true;
  const double seconds_each = std::chrono::duration<double>(now - started_).count() /
                              static_cast<double>(iteration - first_iteration_);
  fmt::print(stderr, "{}\033[K\r",
             progress_text(
                 iteration, iterations, static_cast<double>(images_per_iteration) / seconds_each,
                 seconds_each * static_cast<double>(std::max<Index>(iterations - iteration, 0))));
}

void ProgressLine::erase() {
  if (std::exchange(visible_, false)) std::fputs("\033[K", stderr);
}

}  // namespace lockstep::inline solver
