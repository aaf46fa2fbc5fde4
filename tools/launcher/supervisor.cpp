#include "launcher/supervisor.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "distributed/signals.h"
#include "launcher/fault_watch.h"

namespace lockstep::launcher {
namespace {

class Supervisor {
 public:
  Supervisor(const Launch& launch, const Announcer& say) : launch_(launch), say_(say) {
    sigemptyset(&signals_);
    for (const int number : {SIGCHLD, SIGIO, SIGTERM, SIGINT, SIGUSR1, SIGUSR2})
      sigaddset(&signals_, number);
    const bool under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
    if (!under_nohup) sigaddset(&signals_, SIGHUP);
    // The starter inherits this, so it is not killed before it is ready to pass SIGUSR1 on.
    std::signal(SIGUSR1, SIG_IGN);
    std::signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &signals_, nullptr);  // Blocked, even an ignored one is kept for us.
  }

  bool is_stopping() const { return stopping_; }

  int run() {
    std::optional<FaultWatch> watch;
    if (launch_.needs_fault_watch) watch.emplace();
    const ChildReaper descendants;
    const pid_t child =
        spawn(launch_.call, launch_.starter.abort_signal(), -1, watch ? watch->descriptor() : -1);
    Time reminder = Time::max();
    for (Time overdue = Time::max(); Time::clock::now() < overdue;) {
      const int number = next_signal(std::min(reminder, overdue));
      if (number == SIGINT && stopping_) return abort(child);
      if (asks_to_stop(number) && !stopping_) {
        say_("Asking the ranks to snapshot and stop. Ctrl-C now kills them.");
        stopping_ = true;
        reminder = Time::min();
      }
      if (watch && watch->relay()) overdue = std::min(overdue, after(kSecondsToEndAfterFault));
      int status = 0;
      for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended == child) return shell_status(status);
      }
      if (number == SIGUSR1 || number == SIGHUP) kill(child, SIGUSR1);
      if (Time::clock::now() >= reminder) {
        kill(child, launch_.starter.stop_signal());
        reminder = after(kReminderSeconds);
      }
    }
    say_("Not every host has answered since that error, so the job is ended without them.");
    return 1;
  }

  // A request to stop cuts it short.
  void pause(int seconds) {
    const Time end = after(seconds);
    for (int number = -1; number != 0 && !stopping_;) {
      number = next_signal(end);
      stopping_ = asks_to_stop(number);
    }
  }

 private:
  using Time = std::chrono::steady_clock::time_point;

  // A starter drops a signal for ranks that it has not started yet.
  static constexpr int kReminderSeconds = 5;
  static constexpr int kSecondsToEndAfterFault = 4;

  static Time after(int seconds) { return Time::clock::now() + std::chrono::seconds(seconds); }

  static bool asks_to_stop(int number) {
    return number == SIGTERM || number == SIGINT || number == SIGUSR2;
  }

  // Returns 0 at the deadline.
  int next_signal(Time deadline) const {
    for (Time now = Time::clock::now(); now < deadline; now = Time::clock::now()) {
      const auto left = std::min<std::chrono::nanoseconds>(deadline - now, std::chrono::hours(1));
      const timespec timeout{left.count() / std::nano::den, left.count() % std::nano::den};
      if (const int number = sigtimedwait(&signals_, nullptr, &timeout); number > 0) return number;
    }
    return 0;
  }

  // The starter gets a few seconds to end the ranks of other hosts.
  int abort(pid_t child) const {
    say_("Killing the ranks.");
    kill(child, launch_.starter.abort_signal());
    const Time end = after(5);
    while (waitpid(child, nullptr, WNOHANG) == 0 && next_signal(end) != 0) continue;
    return 128 + SIGINT;
  }

  const Launch& launch_;
  const Announcer& say_;
  sigset_t signals_{};
  bool stopping_ = false;
};

}  // namespace

int supervise(const Launch& launch, int max_restarts, const Announcer& say) {
  Supervisor supervisor(launch, say);
  for (int restarts = 0;; ++restarts) {
    const int status = supervisor.run();
    if (status == 0) return 0;
    if (status == kStoppedEarly) {
      say("The job stopped early, as it was asked to. With --resume, and without any --snapshot, "
          "the same command goes on.");
      return kStoppedEarly;
    }
    // The signals are the status if the ranks do not catch them, or have saved nothing.
    if (status == 128 + SIGTERM || status == 128 + SIGUSR2) break;
    const bool was_stopping = supervisor.is_stopping() || status == kFailedWhileStopping;
    if (was_stopping || restarts == max_restarts) {
      say(fmt::format("The job failed with status {}{}.", status,
                      was_stopping ? " while it was being stopped" : ""));
      return status;
    }
    const int seconds = 1 << std::min(restarts, 6);
    say(fmt::format("The job failed with status {}. Restart {} of {} in {} s.", status,
                    restarts + 1, max_restarts, seconds));
    supervisor.pause(seconds);
    if (supervisor.is_stopping()) break;
  }
  say("The job stopped early, as it was asked to, but wrote no snapshot for that.");
  return kStoppedEarly;
}

}  // namespace lockstep::launcher
