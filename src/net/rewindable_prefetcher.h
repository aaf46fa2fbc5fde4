// A feed that can deliver some batches twice, though it reads them once.
#pragma once

#include <deque>

#include "data/device_prefetcher.h"

namespace lockstep::inline net {

// Until its first mark() it only passes calls on to its DevicePrefetcher. From then on, batches go
// through a queue in pinned memory. That stays as long as the stretch that was last rewound, so the
// loader reads the next iteration's batches while the device works on this one's.
class RewindablePrefetcher {
 public:
  RewindablePrefetcher(const ReadingPlan& plan, int threads, Device& device, Stream& compute,
                       LoaderStats& record)
      : device_(device), compute_(compute), feed_(plan, threads, device, compute, record) {}

  // These two are as DevicePrefetcher's. After a mark(), a field whose destination is null is left
  // out.
  const DataLoader::Batch& next();
  void deliver(std::span<float* const> destinations);

  // The batches that are delivered between these two are then delivered again.
  void mark() { is_marked_ = true; }
  void rewind();

 private:
  struct Slot {
    DataLoader::Batch batch;  // Its arrays point to `memory`.
    Buffer memory;
    Index capacity = 0;
    std::unique_ptr<Event> delivered;
  };

  bool uses_queue() const { return is_marked_ || !slots_.empty(); }
  void enqueue_batch();
  void prefetch();

  Device& device_;
  Stream& compute_;
  std::deque<Slot> slots_;  // Those that hold a batch come first, from the oldest.
  std::size_t queued_ = 0;
  std::size_t next_ = 0;  // Past 0 only while there is a mark.
  bool is_marked_ = false;
  DevicePrefetcher feed_;  // Last, since its destructor waits for the copies out of the slots.
};

}  // namespace lockstep::inline net
