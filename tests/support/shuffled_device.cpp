#include "support/shuffled_device.h"

#include <atomic>
#include <cstring>
#include <deque>
#include <functional>
#include <random>
#include <thread>

#include "support/forwarding_device.h"

namespace lockstep::test {
namespace {

// Tries to do its work, and says whether it is complete.
using Attempt = std::function<bool()>;
using Queue = std::deque<Attempt>;

class Scheduler {
 public:
  explicit Scheduler(unsigned seed) : random_(seed) {}

  Queue& add_queue() { return queues_.emplace_back(); }
  int queue_count() const { return static_cast<int>(queues_.size()); }

  // Streams take turns in bursts, so that one often gets as far ahead as it can.
  void run_until(const std::function<bool()>& done) {
    while (!done()) {
      Queue& queue = queues_[random_() % queues_.size()];
      const bool was_busy = !queue.empty();
      for (auto burst = 1U << random_() % 10; burst > 0 && !queue.empty(); --burst) {
        if (!queue.front()()) break;
        queue.pop_front();
      }
      if (was_busy && !queue.empty()) std::this_thread::yield();
    }
  }

 private:
  std::mt19937 random_;
  std::deque<Queue> queues_;
};

class ShuffledEvent final : public Event {
 public:
  explicit ShuffledEvent(Scheduler& scheduler) : scheduler_(scheduler) {}

  void synchronize() override {
    scheduler_.run_until([this] { return *passed; });
  }

  double seconds_since(const Event& /*earlier*/) const override { return 0; }  // It has no clock.

  std::shared_ptr<bool> passed = std::make_shared<bool>(true);  // Of the latest record.

 private:
  Scheduler& scheduler_;
};

class ShuffledStream final : public Stream {
 public:
  ShuffledStream(Scheduler& scheduler, bool is_deaf)
      : scheduler_(scheduler), queue_(scheduler.add_queue()), is_deaf_(is_deaf) {}

  void on_device(std::function<void()> work) {
    queue_.emplace_back([work = std::move(work)] {
      work();
      return true;
    });
  }

  void copy(void* destination, const void* source, Index bytes) override {
    if (bytes > 0) on_device([=] { std::memcpy(destination, source, bytes); });
  }

  void clear(void* destination, Index bytes) override {
    on_device([=] { std::memset(destination, 0, bytes); });
  }

  void submit(HostTask& task) override {
    queue_.emplace_back([&task, started = false]() mutable {
      if (!std::exchange(started, true)) task.start();
      return task.finished();
    });
  }

  void record(Event& event) override {
    const auto reached = static_cast<ShuffledEvent&>(event).passed = std::make_shared<bool>(false);
    queue_.emplace_back([reached] { return *reached = true; });
  }

  void wait(Event& event) override {
    if (is_deaf_) return;
    queue_.emplace_back([reached = static_cast<ShuffledEvent&>(event).passed] { return *reached; });
  }

  void synchronize() override {
    scheduler_.run_until([this] { return queue_.empty(); });
  }

 private:
  Scheduler& scheduler_;
  Queue& queue_;
  bool is_deaf_;
};

// Runs one of the CPU's routines when its turn comes, over a workspace of NaN.
class DeferredRoutine final : public Routine {
 public:
  DeferredRoutine(std::unique_ptr<Routine> routine, Stream& cpu)
      : routine_(std::move(routine)), cpu_(cpu) {}

  Index workspace_bytes() const override { return routine_->workspace_bytes(); }

  void enqueue(Stream& stream, void* workspace) override {
    static_cast<ShuffledStream&>(stream).on_device([this, workspace] {
      std::memset(workspace, 0xFF, workspace_bytes());
      routine_->enqueue(cpu_, workspace);
    });
  }

 private:
  std::unique_ptr<Routine> routine_;
  Stream& cpu_;
};

class ShuffledDevice final : public ForwardingDevice {
 public:
  explicit ShuffledDevice(const Shuffling& shuffling)
      : shuffling_(shuffling), scheduler_(shuffling.seed) {}

  std::unique_ptr<Device> reopen() const override {
    return make_shuffled_device({.seed = shuffling_.seed + ++reopened_});
  }

  Buffer allocate(Index bytes, Memory memory) override {
    Buffer buffer = ForwardingDevice::allocate(bytes, memory);
    std::memset(buffer.get(), 0xFF, bytes);
    return buffer;
  }

  std::unique_ptr<Stream> make_stream(Priority /*priority*/) override {
    const bool is_deaf = scheduler_.queue_count() == shuffling_.deaf_stream;
    return std::make_unique<ShuffledStream>(scheduler_, is_deaf);
  }

  std::unique_ptr<Event> make_event(Timing /*timing*/) override {
    return std::make_unique<ShuffledEvent>(scheduler_);
  }

  std::unique_ptr<Routine> plan(const KernelCall& call) override { return deferred(call); }
  std::unique_ptr<Routine> plan(const MatrixProduct& product) override { return deferred(product); }
  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                const ConvolutionArrays& arrays) override {
    return deferred(problem, arrays);
  }
  std::unique_ptr<Routine> plan_cached_attention(const CachedAttention& problem) override {
    return std::make_unique<DeferredRoutine>(ForwardingDevice::plan_cached_attention(problem),
                                             *cpu_stream_);
  }

 private:
  template <class... Arguments>
  std::unique_ptr<Routine> deferred(const Arguments&... arguments) {
    return std::make_unique<DeferredRoutine>(ForwardingDevice::plan(arguments...), *cpu_stream_);
  }

  Shuffling shuffling_;
  mutable std::atomic<unsigned> reopened_ = 0;
  Scheduler scheduler_;
  std::unique_ptr<Stream> cpu_stream_ = ForwardingDevice::make_stream(Priority::Normal);
};

}  // namespace

std::unique_ptr<Device> make_shuffled_device(const Shuffling& shuffling) {
  return std::make_unique<ShuffledDevice>(shuffling);
}

}  // namespace lockstep::test
