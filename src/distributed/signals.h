// What signals ask of a training run.
#pragma once

#include <atomic>
#include <optional>
#include <string>

namespace lockstep::inline distributed {

// Set from anywhere, on any rank. All ranks then act after the same iteration.
struct StopFlags {
  // SIGUSR1 asks for a snapshot, SIGINT for a stop, and any other signal for both.
  void take(int number);
  // For a program that lives on after a stop.
  void withdraw_stop();

  std::atomic<bool> snapshot = false;
  std::atomic<bool> stop = false;
  std::atomic<int> signal = 0;  // The signal that asked for the stop.
  // If not 0, how many seconds a stop may be held up by a rank or a file that is stuck.
  std::atomic<int> stop_grace_seconds = 0;
};

// The status of a job that fails after it was asked to stop, and so is not to be restarted.
inline constexpr int kFailedWhileStopping = 76;

// The status of a job that has stopped on request, if LOCKSTEP_STOP_STATUS is set: that number if
// the job can be resumed, and otherwise the status of one that SIGTERM has ended.
std::optional<int> stop_status(bool is_resumable);

enum class SignalEffect { None, Snapshot, Stop };

// Throws Error, which names the flag, unless the text is "none", "snapshot" or "stop".
SignalEffect signal_effect(const std::string& text, const char* flag);

// The flags that this process's signal handlers set.
StopFlags& signal_flags();

// Installs handlers. SIGUSR1 asks for a snapshot, and SIGTERM and SIGUSR2 for a snapshot and a
// stop. A second SIGINT, if the first one asked to stop, kills.
void catch_signals(SignalEffect of_sigint, SignalEffect of_sighup);

// For a library in someone else's program. While a DeferredSignals lives, the signals that would
// end the process make requests instead. Those that the program handles or ignores stay its own.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

  // Once the owner of every DeferredSignals has called this, the process ends: with the status if
  // there is one, and otherwise as the signal would have ended it.
  [[noreturn]] static void deliver(int number, std::optional<int> status);
};

}  // namespace lockstep::inline distributed
