#include "simulator/scheduler.h"

#include <cfenv>
#include <chrono>
#include <cstdlib>

#include "simulator/fault.h"
#include "simulator/file_guard.h"
#include "simulator/host.h"

namespace lockstep::simulator {
namespace {

// The thread that does the GPU's work may have been set to flush denormal numbers.
class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatingPoint(const DefaultFloatingPoint&) = delete;
  DefaultFloatingPoint& operator=(const DefaultFloatingPoint&) = delete;
  ~DefaultFloatingPoint() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

bool nccl_orders_launches() {
  const char* const setting = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  return setting != nullptr && std::atoi(setting) != 0;
}

}  // namespace

int Scheduler::open_queue(int gpu) {
  int queue = 0;
  const auto is_free = [&] {
    return !queues_[queue].is_open && observed_[queue] == submitted_[queue];
  };
  while (queue < std::ssize(queues_) && !is_free()) ++queue;
  if (queue == std::ssize(queues_)) queues_.emplace_back();
  queues_[queue].gpu = gpu;
  queues_[queue].is_open = true;
  return queue;
}

VectorClock Scheduler::submit(int queue, VectorClock after,
                              std::shared_ptr<const Operation> operation) {
  const Index number = submitted_[queue] + 1;
  after.merge(observed_);
  after.advance(queue, number - 1);
  if (operation->communicator != nullptr)
    order_collective(queues_[queue].gpu, {queue, number, operation->communicator}, after);
  queues_[queue].pending.push_back({std::move(operation), number, after});
  submitted_.advance(queue, number);
  after.advance(queue, number);
  return after;
}

void Scheduler::order_collective(int gpu, const Collective& collective, const VectorClock& after) {
  auto& [pending, last] = collectives_[gpu];
  if (last && last->communicator != collective.communicator && after[last->queue] < last->number) {
    require(nccl_orders_launches(),
            "two communicators work on one GPU at once, which can deadlock without "
            "NCCL_LAUNCH_ORDER_IMPLICIT=1");
  }
  last = pending.emplace_back(collective);
}

VectorClock Scheduler::end_of(int gpu) const {
  VectorClock end;
  for (int queue = 0; queue < std::ssize(queues_); ++queue) {
    if (gpu < 0 || queues_[queue].gpu == gpu) end.advance(queue, submitted_[queue]);
  }
  return end;
}

bool Scheduler::observe(const VectorClock& point) {
  if (!finished_.covers(point)) return false;
  observed_.merge(point);
  forget_ordered_tasks();
  return true;
}

bool Scheduler::work_towards(const VectorClock& point) {
  const auto run_one = [&](const VectorClock& limit) {
    for (int queue = 0; queue < limit.size(); ++queue) {
      if (finished_[queue] < limit[queue] && try_to_run(queue)) return true;
    }
    return false;
  };
  const DefaultFloatingPoint environment;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
  while (!finished_.covers(point) && std::chrono::steady_clock::now() < deadline) {
    // Work past the point runs only if the rest is blocked, since other ranks may be waiting for
    // it.
    if (!run_one(point) && !run_one(submitted_)) return false;
  }
  return true;
}

bool Scheduler::try_to_run(int queue) {
  constexpr Index kLargestWhileCounting = 1 << 20;
  const int gpu = queues_[queue].gpu;
  Task& task = queues_[queue].pending.front();
  const Operation& operation = *task.operation;
  if (!finished_.covers(task.after)) return false;
  if (operation.communicator != nullptr && collectives_[gpu].pending.front().queue != queue)
    return false;
  try {
    MemoryAccess memory(memory_, gpu, task.footprint);
    // A program that is being counted still needs its small values, such as those of its
    // handshakes.
    if (!settings().is_counting() ||
        (!operation.computes && operation.bytes <= kLargestWhileCounting)) {
      if (operation.run) operation.run(memory);
      if (operation.poll && !operation.poll(memory)) return false;
    } else {
      guard_files();
    }
    task.footprint.normalize();
    require_no_race(task);
  } catch (const Fault& error) {
    const std::string name = operation.name;
    task.footprint = {};
    finish(queue);
    fault("{}: {}", name, error.what());
  }
  finish(queue);
  return true;
}

void Scheduler::finish(int queue) {
  auto& [gpu, is_open, pending, finished] = queues_[queue];
  Task& task = finished.emplace_back(std::move(pending.front()));
  pending.pop_front();
  if (task.operation->communicator != nullptr) collectives_[gpu].pending.pop_front();
  finished_.advance(queue, task.number);
  ++ticks_;
}

void Scheduler::require_no_race(const Task& task) const {
  for (int queue = 0; queue < std::ssize(queues_); ++queue) {
    const std::deque<Task>& finished = queues_[queue].finished;
    for (auto other = finished.rbegin();
         other != finished.rend() && other->number > task.after[queue]; ++other) {
      if (const auto address = task.footprint.conflict_with(other->footprint)) {
        fault("it races with {} in another stream: nothing orders the two, and one writes {:#x}",
              other->operation->name, *address);
      }
    }
  }
}

void Scheduler::forget_ordered_tasks() {
  for (int queue = 0; queue < std::ssize(queues_); ++queue) {
    std::deque<Task>& finished = queues_[queue].finished;
    if (finished.empty()) continue;
    Index before_all_work = observed_[queue];
    for (const Queue& other : queues_) {
      if (!other.pending.empty())
        before_all_work = std::min(before_all_work, other.pending.front().after[queue]);
    }
    while (!finished.empty() && finished.front().number <= before_all_work) finished.pop_front();
  }
}

}  // namespace lockstep::simulator
