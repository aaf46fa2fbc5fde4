// Runs the GPUs' operations in an order that their dependencies allow, and finds races among them.
//
// Each stream, and each branch of a graph, is a queue. An operation carries the vector clock of all
// that precedes it: through its queue, through events, and through what the host had waited for.
// Two operations race if neither precedes the other and their footprints conflict. That does not
// depend on the order in which they happened to run. A wait of any thread counts for all threads.
//
// Work runs as late as it can: when the host asks about it. A host that reads a result too early,
// or overwrites a source too early, therefore gets wrong numbers.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "simulator/operation.h"
#include "simulator/vector_clock.h"

namespace lockstep::simulator {

class Scheduler {
 public:
  explicit Scheduler(Memory& memory) : memory_(memory) {}

  int open_queue(int gpu);
  // Its pending work still runs.
  void close_queue(int queue) { queues_[queue].is_open = false; }

  // Returns the point just after the operation.
  VectorClock submit(int queue, VectorClock after, std::shared_ptr<const Operation> operation);
  // The point after all work so far on one GPU or, for -1, on all.
  VectorClock end_of(int gpu) const;

  // Whether the work before the point is done. If so the host knows, and its later work follows.
  bool observe(const VectorClock& point);
  bool has_observed(const VectorClock& point) const { return observed_.covers(point); }
  // Works towards the point for a few milliseconds. Returns false if all work that is ready waits
  // for other ranks. If an operation throws Fault, it counts as done.
  bool work_towards(const VectorClock& point);

  bool is_idle() const { return finished_.covers(submitted_); }
  // Of all operations that have run, as the GPUs' clock.
  Index ticks() const { return ticks_; }

 private:
  struct Task {
    std::shared_ptr<const Operation> operation;
    Index number;  // In its queue, from 1.
    VectorClock after;
    Footprint footprint;
  };

  struct Queue {
    int gpu = 0;
    bool is_open = false;
    std::deque<Task> pending;
    std::deque<Task> finished;  // Those that later work could still race with.
  };

  // NCCL starts the collectives of a GPU in the order in which the host issued them.
  struct Collective {
    int queue;
    Index number;
    const void* communicator;
  };

  struct CollectiveOrder {
    std::deque<Collective> pending;
    std::optional<Collective> last;
  };

  void order_collective(int gpu, const Collective& collective, const VectorClock& after);
  bool try_to_run(int queue);
  void finish(int queue);
  void require_no_race(const Task& task) const;
  void forget_ordered_tasks();

  Memory& memory_;
  std::deque<Queue> queues_;
  std::map<int, CollectiveOrder> collectives_;  // By GPU.
  VectorClock submitted_;
  VectorClock finished_;
  VectorClock observed_;
  Index ticks_ = 0;
};

}  // namespace lockstep::simulator
