#include "runtime/executor.h"

#include "core/progress_tracker.h"
#include "graph/lowering.h"
#include "runtime/program.h"

namespace lockstep::inline runtime {
namespace {

// Libraries load and connect in the first pass, and a program that runs twice is not worth it.
constexpr Index kPlainPasses = 2;

bool is_due(RunOn run_on, const MicroStep& pass) {
  return run_on == RunOn::EveryPass || (run_on == RunOn::FirstPass ? pass.first : pass.last);
}

}  // namespace

Executor::Executor(Device& device, ProcessGroup& group, Precision precision, bool deterministic)
    : device_(device),
      group_(group),
      precision_(precision),
      deterministic_(deterministic),
      streams_{device.make_stream(Priority::Normal), device.make_stream(Priority::High)},
      forked_(device.make_event()),
      joined_(device.make_event()),
      scalars_(device.allocate(sizeof(PassScalars), Memory::Device)) {
  for (ScalarSlot& slot : slots_) {
    slot = {device.allocate(sizeof(PassScalars), Memory::Pinned), device.make_event()};
  }
}

Target Executor::target() const { return {device_, group_, precision_, deterministic_, scalars()}; }

void Executor::set_scalars(const PassScalars& scalars) {
  ScalarSlot& slot = slots_[passes_++ % slots_.size()];
  slot.copied->synchronize();
  *elements<PassScalars>(slot.pinned) = scalars;
  compute().copy(scalars_.get(), slot.pinned.get(), sizeof scalars);
  compute().record(*slot.copied);
}

void Executor::run(const Program& program, const MicroStep& pass) {
  // A launch spins once a GPU's queue is full, which would pass for computing.
  std::optional<BlockingScope> for_queue;
  if (device_.is_gpu()) for_queue.emplace(WaitReason::Device, "");
  set_scalars(pass.scalars);
  Routine* const replay = replay_of(program, pass);
  replay != nullptr ? replay->enqueue(compute(), nullptr) : run_steps(program, pass);
}

Routine* Executor::replay_of(const Program& program, const MicroStep& pass) {
  const bool is_joint = group_.size() > 1 && program.has_collectives();
  if (pass.timeline != nullptr || (is_joint && !pass.is_alike_on_all_ranks)) return nullptr;
  Replay& replay = program.replay(pass);
  const std::array<const std::byte*, kStreamCount> workspaces{workspaces_[0].buffer.get(),
                                                              workspaces_[1].buffer.get()};
  if (!is_joint && replay.workspaces != workspaces) replay = {.workspaces = workspaces};
  if (replay.passes++ != kPlainPasses) return replay.routine.get();

  replay.routine = compute().capture([&] { run_steps(program, pass); }, is_joint);
  if (!is_joint || !device_.is_gpu()) return replay.routine.get();
  if (holds_on_all_ranks(replay.routine != nullptr)) {
    // Workspaces may move on one rank alone, which could not capture again without the others.
    replay.kept_workspaces = {workspaces_[0].buffer, workspaces_[1].buffer};
  } else {
    replay.routine.reset();
  }
  return replay.routine.get();
}

bool Executor::holds_on_all_ranks(bool holds_here) {
  const Buffer exceptions = device_.allocate(sizeof(float), Memory::Device);
  upload(exceptions.get(), std::array{holds_here ? 0.0F : 1.0F});
  const auto sum = group_.plan({.kind = Collective::Kind::AllReduce,
                                .source = exceptions.get(),
                                .destination = exceptions.get(),
                                .count = 1,
                                .name = "the agreement to replay a step"});
  sum->enqueue(compute(), nullptr);
  return download(exceptions.get(), 1)[0] == 0;
}

void Executor::run_steps(const Program& program, const MicroStep& pass) {
  Stream& background = *streams_[1];
  compute().record(*forked_);
  background.wait(*forked_);
  for (const Step& step : program.steps()) run_step(program, step, pass);
  background.record(*joined_);
  measured(pass, "the gradients", Timeline::Kind::Waiting, {}, [&] { compute().wait(*joined_); });
}

void Executor::run_step(const Program& program, const Step& step, const MicroStep& pass) {
  using Kind = Timeline::Kind;
  Stream& stream = *streams_[static_cast<int>(step.stream_id)];
  // A step that is not due still keeps its place in the order, which others rely on.
  if (step.waits_for >= 0) {
    const Step& awaited = program.steps()[step.waits_for];
    measured(pass, awaited.name, Kind::Waiting, step.stream_id,
             [&] { stream.wait(*awaited.done); });
  }
  const auto enqueue = [&] {
    for (const auto& routine : step.routines)
      routine->enqueue(stream, workspaces_[static_cast<int>(step.stream_id)].buffer.get());
  };
  const auto enqueue_measured = [&] {
    measured(pass, step.name, step.is_collective ? Kind::Collective : Kind::Work, step.stream_id,
             enqueue, step.origin);
  };
  if (is_due(step.run_on, pass) && step.stream_id == StreamId::Background) {
    // Where the host does the exchange, starting one may hold up the compute stream.
    measured(pass, step.name, Kind::Waiting, StreamId::Compute, enqueue_measured);
  } else if (is_due(step.run_on, pass)) {
    enqueue_measured();
  }
  if (step.done) stream.record(*step.done);
}

void Executor::grow(Growing& memory, Index bytes) {
  if (memory.buffer && bytes <= memory.bytes) return;
  for (const auto& stream : streams_) stream->synchronize();
  // Shapes that vary then need few steps to reach their largest.
  const Index generous = std::max(bytes, memory.bytes + memory.bytes / 8);
  memory = {};
  memory = {device_.allocate(generous, Memory::Device), generous};
}

Buffer Executor::scratch(Index bytes) {
  grow(scratch_, bytes);
  return scratch_.buffer;
}

void Executor::reserve_workspaces(const std::array<Index, kStreamCount>& bytes) {
  auto larger = workspaces_;  // If there is no room, earlier programs still have theirs.
  for (int stream_id = 0; stream_id < kStreamCount; ++stream_id)
    grow(larger[stream_id], bytes[stream_id]);
  workspaces_ = larger;
}

void Executor::convert(TypedPointer destination, TypedPointer source, Index count) {
  Elementwise kernel{.function = Function::Copy, .operands = {source}, .result = destination};
  kernel.rows.column_strides.fill(1);
  const auto routine = device_.plan(KernelCall{kernel, {1, count}});
  grow(workspaces_[0], routine->workspace_bytes());
  routine->enqueue(compute(), workspaces_[0].buffer.get());
  compute().synchronize();
}

void Executor::broadcast(void* address, Index bytes) {
  // A transport that goes through the host holds one piece there at a time.
  constexpr Index kPieceBytes = 16 << 20;
  if (group_.size() == 1) return;
  for (Index start = 0; start < bytes; start += kPieceBytes) {
    void* const piece = static_cast<std::byte*>(address) + start;
    const auto routine = group_.plan({.kind = Collective::Kind::Broadcast,
                                      .source = piece,
                                      .destination = piece,
                                      .count = std::min(kPieceBytes, bytes - start),
                                      .type = DataType::Byte,
                                      .name = "a broadcast from rank 0"});
    routine->enqueue(compute(), nullptr);
    compute().synchronize();
  }
}

void Executor::all_gather(TypedPointer array, Index count) {
  const auto routine = group_.plan({.kind = Collective::Kind::AllGather,
                                    .source = (array + group_.rank() * count).address,
                                    .destination = array.address,
                                    .count = count,
                                    .type = array.type,
                                    .name = "the all-gather of the weights"});
  routine->enqueue(compute(), nullptr);
  compute().synchronize();
}

Buffer Executor::allocate_zeros(Index bytes) {
  Buffer buffer = device_.allocate(bytes, Memory::Device);
  compute().clear(buffer.get(), bytes);
  return buffer;
}

void Executor::upload(void* destination, std::span<const float> values) {
  compute().copy(destination, values.data(), static_cast<Index>(values.size_bytes()));
  compute().synchronize();
}

std::vector<float> Executor::download(const void* source, Index count) {
  std::vector<float> values(count);
  compute().copy(values.data(), source, count * Index{sizeof(float)});
  compute().synchronize();
  return values;
}

void Executor::synchronize_noexcept() noexcept {
  for (const auto& stream : streams_) lockstep::synchronize_noexcept(*stream);
}

}  // namespace lockstep::inline runtime
