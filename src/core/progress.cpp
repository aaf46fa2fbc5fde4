#include "core/progress.h"

#include <fmt/format.h>
#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <utility>

namespace lockstep::inline core {
namespace {

using FractionalSeconds = std::chrono::duration<double>;

// mpirun passes a rank's standard error through a pipe, so under mpirun this looks at mpirun's own.
bool stderr_is_terminal() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return isatty(STDERR_FILENO) != 0;
  std::error_code ignored;
  const std::string target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/2", getppid()), ignored);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

// "1:02:05", or "2:05" if there are no hours to show.
std::string clock_text(double duration, bool always_shows_hours) {
  const long seconds = std::lround(duration);
  if (seconds < 3600 && !always_shows_hours)
    return fmt::format("{}:{:02}", seconds / 60, seconds % 60);
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

}  // namespace

std::string training_progress_text(const Progress& progress) {
  const auto [done, total, rate, seconds_left] = progress;
  return fmt::format("Iteration {} of {}, {:.{}f} images/s, {} left", done, total, rate,
                     rate < 100 ? 1 : 0, clock_text(seconds_left, false));
}

std::string counting_progress_text(const Progress& progress, std::string_view unit) {
  const auto [done, total, rate, seconds_left] = progress;
  return fmt::format("{} of {} {} ({}%), {:.1f} a second, {} left", done, total, unit,
                     100 * done / total, rate, clock_text(seconds_left, true));
}

ProgressLine::ProgressLine(Output output, std::function<std::string(const Progress&)> text_of)
    : output_(output == Output::Terminal && !stderr_is_terminal() ? Output::None : output),
      text_of_(std::move(text_of)) {}

bool ProgressLine::is_due(Clock::time_point now, bool is_complete) const {
  using namespace std::chrono_literals;
  if (output_ == Output::Terminal) return now - shown_ >= 250ms;
  return is_complete ||
         now - shown_ >= std::clamp<FractionalSeconds>((now - started_) / 4, 2s, 30s);
}

void ProgressLine::update(Index done, Index total, Index items_per_step) {
  if (output_ == Output::None) return;
  const Clock::time_point now = Clock::now();
  if (!first_done_) {
    first_done_ = shown_done_ = done;
    started_ = shown_ = now;
  }
  if (done == shown_done_ || !is_due(now, done == total)) return;
  shown_done_ = done;
  shown_ = now;

  const double step_seconds =
      FractionalSeconds(now - started_).count() / static_cast<double>(done - *first_done_);
  const std::string text =
      text_of_({done, total, static_cast<double>(items_per_step) / step_seconds,
                step_seconds * static_cast<double>(std::max<Index>(total - done, 0))});
  if (output_ == Output::Log) {
    LOG(INFO) << text;
    return;
  }
  fmt::print(stderr, "{}\033[K\r", text);
  is_visible_ = true;
}

void ProgressLine::erase() {
  if (std::exchange(is_visible_, false)) std::fputs("\033[K", stderr);
}

}  // namespace lockstep::inline core
