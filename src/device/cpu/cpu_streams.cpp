#include "device/cpu/cpu_streams.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "core/progress_tracker.h"

namespace lockstep::cpu {
namespace {

class CpuEvent final : public Event {
 public:
  CpuEvent(Streams& streams, Timing timing)
      : streams_(streams),
        time_(timing == Timing::On ? std::make_shared<Streams::Time>() : nullptr) {}

  void mark(const Stream& stream) {
    point_ = streams_.now(stream);
    if (time_) streams_.stamp(stream, time_);
  }

  void synchronize() override { streams_.reach(point_); }

  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(*time_ - *static_cast<const CpuEvent&>(earlier).time_)
        .count();
  }

 private:
  Streams& streams_;
  Streams::Point point_;
  std::shared_ptr<Streams::Time> time_;
};

class CpuStream final : public Stream {
 public:
  explicit CpuStream(Streams& streams) : streams_(streams) {}

  void copy(void* destination, const void* source, Index bytes) override {
    synchronize();
    if (bytes > 0) std::memcpy(destination, source, bytes);
  }

  void clear(void* destination, Index bytes) override {
    synchronize();
    if (bytes > 0) std::memset(destination, 0, bytes);
  }

  void submit(HostTask& task) override {
    synchronize();
    streams_.start(*this, task);
  }

  void record(Event& event) override { static_cast<CpuEvent&>(event).mark(*this); }
  void wait(Event& event) override { event.synchronize(); }
  void synchronize() override { streams_.reach(streams_.now(*this)); }

 private:
  Streams& streams_;
};

}  // namespace

std::unique_ptr<Stream> Streams::make_stream() { return std::make_unique<CpuStream>(*this); }

std::unique_ptr<Event> Streams::make_event(Timing timing) {
  return std::make_unique<CpuEvent>(*this, timing);
}

void Streams::start(const Stream& stream, HostTask& task) {
  task.start();
  ++clock_;
  pending_.push_back({now(stream), &task});
  poll();
}

void Streams::reach(Point point) {
  const auto comes_before = [&](const Pending& pending) {
    return pending.started.stream == point.stream && pending.started.time <= point.time;
  };
  const auto first = std::ranges::find_if(pending_, comes_before);
  if (first == pending_.end()) return;
  const BlockingScope wait(WaitReason::Ranks, first->task->name());
  while (std::ranges::any_of(pending_, comes_before)) {
    std::this_thread::yield();  // The loader, or the awaited rank, may need this core.
    poll();
  }
}

void Streams::stamp(const Stream& stream, const std::shared_ptr<Time>& time) {
  *time = Time::clock::now();
  for (Pending& pending : pending_) {
    if (pending.started.stream == &stream) pending.stamps.push_back(time);
  }
}

void Streams::poll() {
  std::erase_if(pending_, [](const Pending& pending) {
    if (!pending.task->finished()) return false;
    for (const auto& time : pending.stamps) *time = Time::clock::now();
    return true;
  });
}

}  // namespace lockstep::cpu
