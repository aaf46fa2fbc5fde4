// Brings each iteration's report to the host while the device goes on with the next.
#pragma once

#include <array>
#include <span>

#include "net/net.h"

namespace lockstep::inline solver {

class ReportQueue {
 public:
  static constexpr int kCapacity = 2;

  ReportQueue(const Net& net, Executor& executor) : net_(net), executor_(executor) {
    for (Slot& slot : slots_) {
      slot = {executor.device().allocate(bytes(), Memory::Pinned), executor.device().make_event()};
    }
  }
  ReportQueue(const ReportQueue&) = delete;
  ReportQueue& operator=(const ReportQueue&) = delete;
  ~ReportQueue() { executor_.synchronize_noexcept(); }

  int size() const { return static_cast<int>(pushed_ - popped_); }

  void push() {
    const Slot& slot = slots_[pushed_++ % kCapacity];
    executor_.compute().copy(slot.report.get(), net_.parameters().report(), bytes());
    executor_.compute().record(*slot.arrived);
  }

  // Waits for the oldest report, which stays valid until the next push.
  std::span<const float> pop() {
    const Slot& slot = slots_[popped_++ % kCapacity];
    slot.arrived->synchronize();
    return {elements<float>(slot.report), static_cast<std::size_t>(net_.report_floats())};
  }

 private:
  struct Slot {
    Buffer report;
    std::unique_ptr<Event> arrived;
  };

  Index bytes() const { return net_.report_floats() * size_of(DataType::Float32); }

  const Net& net_;
  Executor& executor_;
  std::array<Slot, kCapacity> slots_;
  Index pushed_ = 0;
  Index popped_ = 0;
};

}  // namespace lockstep::inline solver
