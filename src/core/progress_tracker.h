// What a rank is doing, as its watchdog's thread can see it.
#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace lockstep::inline core {

enum class WaitReason : char {
  Nothing,
  Ranks,
  Device,
  Sample,
  File,
  Snapshot,
};

struct Activity {
  bool operator==(const Activity&) const = default;

  WaitReason awaited = WaitReason::Nothing;
  std::string what;
  int iteration = -1;  // -1 outside of training.
};

// An Activity that does not own its text.
struct ActivityView {
  WaitReason awaited;
  std::string_view what;
  int iteration;
};

// Marks its thread as blocked, and so as making no progress, for as long as it lives. A loop that
// does make progress opens a new scope each time. Scopes nest, and the watchdog reports the
// innermost. A scope costs nothing on a thread that has no ProgressTracker.
class BlockingScope {
 public:
  // `what` must outlive the scope.
  BlockingScope(WaitReason awaited, std::string_view what, int iteration = current_iteration());
  BlockingScope(const BlockingScope&) = delete;
  BlockingScope& operator=(const BlockingScope&) = delete;
  ~BlockingScope();

  static int current_iteration();
  static void set_iteration(int iteration);

 private:
  ActivityView wait_;
  const ActivityView* outer_ = nullptr;
};

// Has the watchdog wait before it ends a failed job, for work that is worth finishing, such as a
// snapshot. A moved-from AbortDelay delays nothing, since std::async keeps its moved-from arguments
// until the result is taken.
class AbortDelay {
 public:
  AbortDelay() { ++count_; }

  static bool is_any_open() { return count_ > 0; }

 private:
  static std::atomic<int> count_;
  std::shared_ptr<void> open_{nullptr, [](void* /*nothing*/) { --count_; }};
};

// Tracks the progress of the thread that constructs it. Destroy it on that thread, or after that
// thread has exited.
class ProgressTracker {
 public:
  ProgressTracker();
  ProgressTracker(const ProgressTracker&) = delete;
  ProgressTracker& operator=(const ProgressTracker&) = delete;
  ~ProgressTracker();

  // For the tracked thread. Sets its innermost wait, or none, and returns the one before.
  const ActivityView* exchange_wait(const ActivityView* wait);
  int iteration() const { return iteration_; }
  void set_iteration(int iteration) { iteration_ = iteration; }

  // For the one thread that watches.
  Activity activity() const;
  // Whether, since the last call, the thread has begun or ended a wait, or computed outside of one.
  bool has_advanced();

 private:
  mutable std::mutex mutex_;
  const ActivityView* innermost_ = nullptr;
  std::uint64_t changes_ = 0;
  std::atomic<int> iteration_ = -1;

  clockid_t clock_{};
  std::uint64_t seen_changes_ = 0;
  double seen_seconds_ = 0;
};

}  // namespace lockstep::inline core
