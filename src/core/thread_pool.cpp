#include "core/thread_pool.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "core/progress_tracker.h"

namespace lockstep::inline core {

// All members but `stop` are guarded by `mutex`.
struct ThreadPool::State {
  struct Worker {
    bool is_busy() const { return tracker != nullptr; }

    ProgressTracker* tracker = nullptr;  // Set while the worker runs a task.
    std::uint64_t task = 0;              // How many tasks had started before that one.
  };

  State(int threads, std::size_t most) : max_queued(most), workers(threads) {}

  void work(Worker& worker);
  bool is_any_busy() const { return std::ranges::any_of(workers, &Worker::is_busy); }
  Activity oldest_activity() const;
  bool has_advanced();

  std::stop_source stop;
  std::mutex mutex;
  std::condition_variable_any task_queued;
  std::condition_variable task_started;
  std::condition_variable task_ended;
  std::deque<Task> queue;
  std::size_t max_queued;
  std::uint64_t started = 0;
  std::exception_ptr failure;  // The first that a task threw.
  std::vector<Worker> workers;
};

void ThreadPool::State::work(Worker& worker) {
  ProgressTracker tracker;
  const std::stop_token token = stop.get_token();
  std::unique_lock lock(mutex);
  while (task_queued.wait(lock, token, [&] { return !queue.empty(); }) && !token.stop_requested()) {
    Task task = std::move(queue.front());
    queue.pop_front();
    worker = {&tracker, started++};
    task_started.notify_one();
    lock.unlock();

    std::exception_ptr thrown;
    try {
      task(token);
    } catch (...) {
      thrown = std::current_exception();
    }
    task = nullptr;  // What it captured is released outside the lock.

    lock.lock();
    worker = {};
    if (!failure) failure = thrown;
    task_ended.notify_all();
  }
}

// What the oldest running task is doing. Tasks that only wait for other ranks come last.
Activity ThreadPool::State::oldest_activity() const {
  Activity oldest;
  std::pair least{true, started};
  for (const Worker& worker : workers) {
    if (!worker.is_busy()) continue;
    Activity activity = worker.tracker->activity();
    const std::pair order{activity.awaited == WaitReason::Ranks, worker.task};
    if (order >= least) continue;
    oldest = std::move(activity);
    least = order;
  }
  return oldest;
}

bool ThreadPool::State::has_advanced() {
  bool advanced = false;
  for (const Worker& worker : workers)
    advanced |= worker.is_busy() && worker.tracker->has_advanced();
  return advanced;
}

ThreadPool::ThreadPool(int threads, std::size_t max_queued)
    : state_(std::make_shared<State>(threads, max_queued)) {
  try {
    for (State::Worker& worker : state_->workers)
      threads_.emplace_back([state = state_, &worker] { state->work(worker); });
  } catch (...) {
    state_->stop.request_stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { state_->stop.request_stop(); }

void ThreadPool::submit(Task task) {
  std::unique_lock lock(state_->mutex);
  state_->task_started.wait(lock, [&] { return state_->queue.size() < state_->max_queued; });
  state_->queue.push_back(std::move(task));
  state_->task_queued.notify_one();
}

void ThreadPool::wait_until(const std::function<bool()>& is_done) {
  constexpr std::chrono::milliseconds kPoll(100);
  State& state = *state_;
  const auto is_over = [&] { return state.failure || is_done(); };
  std::unique_lock lock(state.mutex);
  while (!is_over()) {
    // The watchdog takes each new scope for progress.
    const Activity activity = state.oldest_activity();
    const BlockingScope wait(activity.awaited, activity.what);
    while (!state.task_ended.wait_for(lock, kPoll, is_over) && !state.has_advanced() &&
           state.oldest_activity() == activity) {
    }
  }
  if (state.failure) std::rethrow_exception(state.failure);
}

void ThreadPool::wait_until_idle() {
  wait_until([&] { return state_->queue.empty() && !state_->is_any_busy(); });
}

void ThreadPool::stop_within(std::chrono::milliseconds grace) {
  state_->stop.request_stop();
  std::unique_lock lock(state_->mutex);
  state_->task_ended.wait_for(lock, grace, [&] { return !state_->is_any_busy(); });
  for (std::size_t i = 0; i < threads_.size(); ++i) {
    if (state_->workers[i].is_busy()) threads_[i].detach();
  }
}

}  // namespace lockstep::inline core
