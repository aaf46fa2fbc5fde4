// Threads that do tasks for a rank's main thread, whose progress is then theirs to the watchdog.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "core/progress_tracker.h"
#include "lockstep/shape.h"

namespace lockstep::predictor {

class Crew {
 public:
  // The token is stopped when the crew ends.
  using Task = std::function<void(const std::stop_token& stop)>;

  explicit Crew(int threads);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  // Drops the tasks that have not begun.
  ~Crew() { stop_.request_stop(); }

  // Tasks begin in this order.
  void add(Task task);
  // Asks again whenever a task ends. Throws what a task has thrown, if one has.
  void wait_until(const std::function<bool()>& is_done);

 private:
  struct Member {
    ProgressTracker* tracker = nullptr;  // While it has a task.
    Index task = 0;
  };

  void work(Member& member);
  Activity worst_activity() const;
  bool has_advanced();

  std::mutex mutex_;
  std::condition_variable_any task_added_;
  std::condition_variable task_ended_;
  std::deque<Task> tasks_;
  Index begun_ = 0;
  std::exception_ptr failure_;
  std::vector<Member> members_;
  std::stop_source stop_;
  std::vector<std::jthread> threads_;
};

// As parallel_for, but on a crew, so that the watchdog follows all threads and names a stuck file.
void watched_for(Index count, int threads, const std::function<void(Index)>& body);

}  // namespace lockstep::predictor
