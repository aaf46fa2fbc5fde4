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

// While one of these lives, its thread counts as making no progress; so a loop that does make some
// starts a new one. It costs nothing on a thread that has no ProgressTracker.
class BlockingScope {
 public:
  // `what` must outlive it.
  BlockingScope(WaitReason awaited, std::string_view what, int iteration = current_iteration());
  BlockingScope(const BlockingScope&) = delete;
  BlockingScope& operator=(const BlockingScope&) = delete;
  ~BlockingScope();

  static int current_iteration();
  static void set_iteration(int iteration);

 private:
  friend class ProgressTracker;

  WaitReason awaited_;
  std::string_view what_;
  int iteration_;
  const BlockingScope* outer_ = nullptr;
};

// Marks work of this process that is worth finishing even in a job that has failed. One that was
// moved from marks nothing, since std::async keeps those until the result is taken.
class AbortDelay {
 public:
  AbortDelay() { ++count_; }

  static bool is_any_open() { return count_ > 0; }

 private:
  static std::atomic<int> count_;
  std::shared_ptr<void> open_{nullptr, [](void* /*nothing*/) { --count_; }};
};

// Those of the thread that makes it. That thread destroys it, or ends first.
class ProgressTracker {
 public:
  ProgressTracker();
  ProgressTracker(const ProgressTracker&) = delete;
  ProgressTracker& operator=(const ProgressTracker&) = delete;
  ~ProgressTracker();

  // These two are for one other thread.
  Activity activity() const;
  // Whether, since the last call, it has begun or ended a wait or has computed outside of one.
  bool has_advanced();

 private:
  friend class BlockingScope;

  mutable std::mutex mutex_;
  const BlockingScope* innermost_ = nullptr;
  std::uint64_t changes_ = 0;
  std::atomic<int> iteration_ = -1;

  clockid_t clock_{};
  std::uint64_t seen_changes_ = 0;
  double seen_seconds_ = 0;
};

}  // namespace lockstep::inline core
