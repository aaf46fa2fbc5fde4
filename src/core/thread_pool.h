// The thread pool behind parallel loops, the data loader, pipeline stages and the predictor.
#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <memory>
#include <thread>
#include <vector>

namespace lockstep::inline core {

// A fixed number of threads that start tasks in the order of submission.
//
// The watchdog follows only a rank's main thread. So while a thread waits for the pool, the
// workers' progress counts as its own, and what the oldest task is blocked on is reported as what
// it is blocked on. One thread at a time may wait.
class ThreadPool {
 public:
  // The token is stopped when the pool stops. A task that runs for long should watch it.
  using Task = std::function<void(const std::stop_token& stop)>;

  explicit ThreadPool(int threads,
                      std::size_t max_queued = std::numeric_limits<std::size_t>::max());
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  // Drops the tasks that have not started, and waits for the running ones.
  ~ThreadPool();

  // Blocks while `max_queued` tasks are waiting for a thread. Any thread may call it.
  void submit(Task task);

  // Checks `is_done` whenever a task ends. If a task has thrown, this rethrows its exception.
  void wait_until(const std::function<bool()>& is_done);
  // As wait_until, until every submitted task has ended.
  void wait_until_idle();

  // Stops the pool, and waits at most `grace` for the running tasks. Threads that are still busy
  // then, such as one stuck on a file, are detached: their tasks may outlive the pool.
  void stop_within(std::chrono::milliseconds grace);

 private:
  struct State;

  std::shared_ptr<State> state_;  // Shared with the threads, since they may be detached.
  std::vector<std::jthread> threads_;
};

}  // namespace lockstep::inline core
