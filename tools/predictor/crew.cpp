#include "predictor/crew.h"

#include <algorithm>
#include <atomic>

namespace lockstep::predictor {

Crew::Crew(int threads) : members_(threads) {
  try {
    for (Member& member : members_) threads_.emplace_back([this, &member] { work(member); });
  } catch (...) {
    stop_.request_stop();
    throw;
  }
}

void Crew::add(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  task_added_.notify_one();
}

void Crew::work(Member& member) {
  ProgressTracker tracker;
  const std::stop_token stop = stop_.get_token();
  std::unique_lock lock(mutex_);
  while (task_added_.wait(lock, stop, [&] { return !tasks_.empty(); }) && !stop.stop_requested()) {
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    member = {&tracker, begun_++};
    lock.unlock();
    std::exception_ptr failure;
    try {
      task(stop);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    member = {};
    if (!failure_) failure_ = failure;
    task_ended_.notify_all();
  }
}

// That of the oldest task, among those that do not merely wait for other ranks.
Activity Crew::worst_activity() const {
  Activity worst;
  std::pair least{true, begun_};
  for (const Member& member : members_) {
    if (member.tracker == nullptr) continue;
    Activity activity = member.tracker->activity();
    const std::pair order{activity.awaited == WaitReason::Ranks, member.task};
    if (order < least) worst = std::move(activity), least = order;
  }
  return worst;
}

bool Crew::has_advanced() {
  bool advanced = false;
  for (const Member& member : members_)
    advanced |= member.tracker != nullptr && member.tracker->has_advanced();
  return advanced;
}

void Crew::wait_until(const std::function<bool()>& is_done) {
  using namespace std::chrono_literals;
  const auto is_over = [&] { return failure_ || is_done(); };
  std::unique_lock lock(mutex_);
  while (!is_over()) {
    const Activity activity = worst_activity();
    const BlockingScope wait(activity.awaited, activity.what);
    while (!task_ended_.wait_for(lock, 100ms, is_over) && !has_advanced() &&
           worst_activity() == activity) {
    }
  }
  if (failure_) std::rethrow_exception(failure_);
}

void watched_for(Index count, int threads, const std::function<void(Index)>& body) {
  threads = static_cast<int>(std::min<Index>(threads, count));
  std::atomic<Index> next = 0;
  std::atomic<int> working = threads;
  Crew crew(threads);
  for (int thread = 0; thread < threads; ++thread) {
    crew.add([&](const std::stop_token& stop) {
      for (Index i = next++; i < count && !stop.stop_requested(); i = next++) body(i);
      --working;
    });
  }
  crew.wait_until([&] { return working == 0; });
}

}  // namespace lockstep::predictor
