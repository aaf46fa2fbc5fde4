#include "launcher/supervisor.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "distributed/signals.h"
#include "launcher/fault_listener.h"

namespace lockstep::launcher {
namespace {

class Supervisor {
 public:
  Supervisor(const Launch& launch, const StatusPrinter& print_status)
      : launch_(launch), print_status_(print_status) {
    sigemptyset(&signals_);
    for (const int number : {SIGCHLD, SIGIO, SIGTERM, SIGINT, SIGUSR1, SIGUSR2})
      sigaddset(&signals_, number);
    const bool under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
    if (!under_nohup) sigaddset(&signals_, SIGHUP);
    // mpirun or srun inherits this, so SIGUSR1 cannot kill it before it has set its own handler.
    std::signal(SIGUSR1, SIG_IGN);
    std::signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &signals_, nullptr);  // A blocked signal is queued even if ignored.
  }

  bool is_stopping() const { return stopping_; }

  // Runs the job once, and leaves none of its processes behind.
  JobResult run() {
    if (launch_.fault_token.empty()) return {run_to_end(nullptr)};
    FaultListener listener(launch_.fault_token);
    const int status = run_to_end(&listener);
    listener.relay();
    return {status, listener.fault().value_or("")};
  }

  // Waits between two restarts. A request to stop cuts the wait short.
  void pause(int seconds) {
    const Time end = after(seconds);
    for (int number = -1; number != 0 && !stopping_;) {
      number = next_signal(end);
      stopping_ = asks_to_stop(number);
    }
  }

 private:
  using Time = std::chrono::steady_clock::time_point;

  // The stop signal is repeated, since mpirun and srun drop it for ranks that have not started yet.
  static constexpr int kReminderSeconds = 5;
  static constexpr int kSecondsToEndAfterFault = 4;

  static Time after(int seconds) { return Time::clock::now() + std::chrono::seconds(seconds); }

  static bool asks_to_stop(int number) {
    return number == SIGTERM || number == SIGINT || number == SIGUSR2;
  }

  // Waits for a signal and returns its number, or 0 at the deadline.
  int next_signal(Time deadline) const {
    for (Time now = Time::clock::now(); now < deadline; now = Time::clock::now()) {
      const auto left = std::min<std::chrono::nanoseconds>(deadline - now, std::chrono::hours(1));
      const timespec timeout{left.count() / std::nano::den, left.count() % std::nano::den};
      if (const int number = sigtimedwait(&signals_, nullptr, &timeout); number > 0) return number;
    }
    return 0;
  }

  int run_to_end(FaultListener* listener) {
    const ChildReaper reaper;
    const pid_t child = spawn(launch_.mpi_command, launch_.mpi_launcher.abort_signal(), -1,
                              listener != nullptr ? listener->descriptor() : -1);
    Time reminder = Time::max();
    for (Time deadline = Time::max(); Time::clock::now() < deadline;) {
      const int number = next_signal(std::min(reminder, deadline));
      if (number == SIGINT && stopping_) return abort(child);
      if (asks_to_stop(number) && !stopping_) {
        print_status_("Asking the ranks to snapshot and stop. Ctrl-C now kills them.");
        stopping_ = true;
        reminder = Time::min();
      }
      if (listener != nullptr) {
        listener->relay();
        if (listener->fault() && launch_.may_hang_after_fault)
          deadline = std::min(deadline, after(kSecondsToEndAfterFault));
      }
      int status = 0;
      for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended == child) return shell_status(status);
      }
      if (number == SIGUSR1 || number == SIGHUP) kill(child, SIGUSR1);
      if (Time::clock::now() >= reminder) {
        kill(child, launch_.mpi_launcher.stop_signal());
        reminder = after(kReminderSeconds);
      }
    }
    print_status_(
        "Not every host has answered since that error, so the job is ended without them.");
    return 1;
  }

  // Gives mpirun or srun a few seconds to kill the ranks of other hosts.
  int abort(pid_t child) const {
    print_status_("Killing the ranks.");
    kill(child, launch_.mpi_launcher.abort_signal());
    const Time end = after(5);
    while (waitpid(child, nullptr, WNOHANG) == 0 && next_signal(end) != 0) continue;
    return 128 + SIGINT;
  }

  const Launch& launch_;
  const StatusPrinter& print_status_;
  sigset_t signals_{};
  bool stopping_ = false;
};

}  // namespace

JobResult supervise(const Launch& launch, int max_restarts, const StatusPrinter& print_status) {
  Supervisor supervisor(launch, print_status);
  for (int restarts = 0;; ++restarts) {
    JobResult result = supervisor.run();
    const int status = result.status;
    if (status == 0) return {};
    if (status == kStoppedEarly) {
      print_status(
          "The job stopped early, as it was asked to. From there the same command goes on. "
          "trainer needs --resume for that, and no --snapshot.");
      return {kStoppedEarly};
    }
    // The ranks end with the signal's status if they do not catch it, or have saved nothing.
    if (status == 128 + SIGTERM || status == 128 + SIGUSR2) break;
    const bool was_stopping = supervisor.is_stopping() || status == kFailedWhileStopping;
    if (was_stopping || restarts == max_restarts) {
      print_status(fmt::format("The job failed with status {}{}.", status,
                               was_stopping ? " while it was being stopped" : ""));
      return result;
    }
    const int seconds = 1 << std::min(restarts, 6);
    print_status(fmt::format("The job failed with status {}. Restart {} of {} in {} s.", status,
                             restarts + 1, max_restarts, seconds));
    supervisor.pause(seconds);
    if (supervisor.is_stopping()) break;
  }
  print_status("The job stopped early, as it was asked to, but wrote no snapshot for that.");
  return {kStoppedEarly};
}

}  // namespace lockstep::launcher
