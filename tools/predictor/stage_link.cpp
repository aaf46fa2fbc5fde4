#include "predictor/stage_link.h"

#include "compiler/stages.h"
#include "core/progress_tracker.h"

namespace lockstep::predictor {
namespace {

constexpr int kClosingTag = 0;
constexpr const char* kFromPreviousStage = "a batch from the previous stage";
constexpr const char* kToNextStage = "a batch to the next stage";

}  // namespace

ArrayViews views_into(const float* values, const Shapes& shapes) {
  ArrayViews views;
  for (const auto& [name, shape] : shapes) {
    views[name] = {values, shape};
    values += shape.count();
  }
  return views;
}

StageLink::StageLink(const Context& context, const Shapes& inputs, const Shapes& outputs,
                     int batches)
    : ranks_(context.world), inputs_(inputs), stream_(context.device->make_stream(Priority::High)) {
  const int rank = ranks_.rank();
  const bool receives = rank > 0;
  const bool sends = rank + 1 < ranks_.size();
  const Index received = receives ? total_count(inputs) : 0;
  const Index sent = sends ? total_count(outputs) : 0;
  for (int i = 0; i < batches; ++i) {
    Batch& batch = batches_.add();
    batch.memory =
        context.device->allocate(std::max(received, sent) * Index{sizeof(float)}, Memory::Device);
    if (receives) {
      batch.receive = ranks_.plan({.kind = Collective::Kind::Receive,
                                   .destination = batch.memory.get(),
                                   .count = received,
                                   .peer = rank - 1,
                                   .name = kFromPreviousStage});
    }
    if (sends) {
      batch.send = ranks_.plan({.kind = Collective::Kind::Send,
                                .source = batch.memory.get(),
                                .count = sent,
                                .peer = rank + 1,
                                .name = kToNextStage});
    }
  }
}

std::optional<int> StageLink::receive(Batch& batch, const std::stop_token& stop) {
  const BlockingScope wait(WaitReason::Ranks, kFromPreviousStage);
  const std::lock_guard lock(receiving_);
  const int tag = ranks_.receive(ProcessGroup::kAny, ProcessGroup::kAny, stop).tag;
  if (tag == kClosingTag) return std::nullopt;
  transfer(*batch.receive);
  return tag;
}

ArrayViews StageLink::inputs_in(const Batch& batch) const {
  return views_into(elements<float>(batch.memory), inputs_);
}

void StageLink::store_outputs(Batch& batch, const ArrayViews& outputs) {
  const std::lock_guard lock(device_);
  auto* place = elements<float>(batch.memory);
  for (const auto& [name, view] : outputs) {
    stream_->copy(place, view.data, view.shape.count() * Index{sizeof(float)});
    place += view.shape.count();
  }
  stream_->synchronize();
}

void StageLink::send(Batch& batch, int tag, const std::stop_token& stop) {
  const BlockingScope wait(WaitReason::Ranks, kToNextStage);
  const std::lock_guard lock(sending_);
  ranks_.send(ranks_.rank() + 1, tag, "", stop);
  transfer(*batch.send);
}

void StageLink::close() {
  for (int rank = 1; rank < ranks_.size(); ++rank) ranks_.send(rank, kClosingTag, "", {});
}

void StageLink::transfer(Routine& routine) {
  const std::lock_guard lock(device_);
  routine.enqueue(*stream_, nullptr);
  stream_->synchronize();
}

}  // namespace lockstep::predictor
