#include "device/cpu/cpu_streams.h"

#include <algorithm>
#include <cstring>
#include <thread>

namespace lockstep::cpu {
namespace {

class CpuEvent final : public Event {
 public:
  explicit CpuEvent(Streams& streams) : streams_(streams) {}

  void mark(Streams::Point point) { point_ = point; }
  void synchronize() override { streams_.reach(point_); }

 private:
  Streams& streams_;
  Streams::Point point_;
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

  void record(Event& event) override { static_cast<CpuEvent&>(event).mark(streams_.now(*this)); }
  void wait(Event& event) override { event.synchronize(); }
  void synchronize() override { streams_.reach(streams_.now(*this)); }

 private:
  Streams& streams_;
};

}  // namespace

std::unique_ptr<Stream> Streams::make_stream() { return std::make_unique<CpuStream>(*this); }

std::unique_ptr<Event> Streams::make_event() { return std::make_unique<CpuEvent>(*this); }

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
  while (std::ranges::any_of(pending_, comes_before)) {
    std::this_thread::yield();  // The loader, or the awaited rank, may need this core.
    poll();
  }
}

void Streams::poll() {
  std::erase_if(pending_, [](const Pending& pending) { return pending.task->finished(); });
}

}  // namespace lockstep::cpu
