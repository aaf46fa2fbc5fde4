// A device's streams, and the replay of programs on them.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "device/device.h"
#include "distributed/process_group.h"
#include "kernels/pass_scalars.h"
#include "kernels/typed_pointer.h"
#include "runtime/step.h"
#include "runtime/timeline.h"

namespace lockstep::inline graph {
struct Target;
}

namespace lockstep::inline runtime {

class Program;

// One of the `iter_size` passes of an iteration.
struct MicroStep {
  PassScalars scalars;
  bool first = true;
  bool last = true;
  Timeline* timeline = nullptr;
  // Whether all ranks change programs in the same passes. Only then are collectives captured,
  // which every rank must do or none.
  bool is_alike_on_all_ranks = false;
};

// One kind of pass of a program, as a single routine.
struct Replay {
  Index passes = 0;
  std::unique_ptr<Routine> routine;
  std::array<const std::byte*, kStreamCount> workspaces{};  // At the time of the capture.
  std::array<Buffer, kStreamCount> kept_workspaces;
};

// Runs programs on a device's two streams: one computes, and one exchanges gradients in the
// background. A pass starts and ends on the compute stream, so whatever touches a program's memory
// from outside goes through that stream too. An executor serves one thread at a time, and must
// outlive its programs.
class Executor {
 public:
  // A group of several ranks must be bound to the device.
  Executor(Device& device, ProcessGroup& group, Precision precision, bool deterministic = false);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() { synchronize_noexcept(); }

  Device& device() const { return device_; }
  ProcessGroup& group() const { return group_; }
  Stream& compute() const { return *streams_[0]; }
  Precision precision() const { return precision_; }
  Target target() const;
  // The present pass's scalars, in device memory.
  PassScalars* scalars() const { return elements<PassScalars>(scalars_); }

  // Enqueues a pass and returns, unless the device is already two passes behind. Where the device
  // can, the third pass of a kind is captured, and replayed from then on.
  void run(const Program& program, const MicroStep& pass);

  // Calls `enqueue`, as an interval of the pass's timeline if it has one.
  void measured(const MicroStep& pass, std::string_view name, Timeline::Kind kind,
                StreamId stream_id, const auto& enqueue, Origin origin = {}) {
    if (pass.timeline == nullptr) return enqueue();
    pass.timeline->measure({std::string(name), kind, stream_id, origin},
                           *streams_[static_cast<int>(stream_id)], enqueue);
  }

  Buffer allocate_zeros(Index bytes);
  // Programs run one after another, so they share the memory that no pass leaves anything in. If
  // that has to grow, older programs keep the old scratch memory.
  Buffer scratch(Index bytes);
  const Buffer& scratch() const { return scratch_.buffer; }
  void reserve_workspaces(const std::array<Index, kStreamCount>& bytes);

  // Each of the following waits for the device.
  void upload(void* destination, std::span<const float> values);
  std::vector<float> download(const void* source, Index count);
  void convert(TypedPointer destination, TypedPointer source, Index count);
  // Gives every rank rank 0's array. All ranks call this together, as they do the next.
  void broadcast(void* address, Index bytes);
  // The array has `count` elements of each rank. Gives every rank those of the others.
  void all_gather(TypedPointer array, Index count);

  // For destructors: waits for all work, so that its memory can be freed.
  void synchronize_noexcept() noexcept;

 private:
  struct ScalarSlot {
    Buffer pinned;
    std::unique_ptr<Event> copied;
  };

  struct Growing {
    Buffer buffer;
    Index bytes = 0;
  };

  void grow(Growing& memory, Index bytes);
  void set_scalars(const PassScalars& scalars);
  Routine* replay_of(const Program& program, const MicroStep& pass);
  bool holds_on_all_ranks(bool holds_here);
  void run_steps(const Program& program, const MicroStep& pass);
  void run_step(const Program& program, const Step& step, const MicroStep& pass);

  Device& device_;
  ProcessGroup& group_;
  Precision precision_;
  bool deterministic_;
  std::array<std::unique_ptr<Stream>, kStreamCount> streams_;
  std::unique_ptr<Event> forked_;
  std::unique_ptr<Event> joined_;
  Buffer scalars_;
  std::array<ScalarSlot, 2> slots_;
  std::size_t passes_ = 0;
  Growing scratch_;
  std::array<Growing, kStreamCount> workspaces_;
};

}  // namespace lockstep::inline runtime
