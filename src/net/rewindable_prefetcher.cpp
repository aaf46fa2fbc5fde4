#include "net/rewindable_prefetcher.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep::inline net {

const DataLoader::Batch& RewindablePrefetcher::next() {
  if (!uses_queue()) return feed_.next();
  if (next_ == queued_) enqueue_batch();
  return slots_[next_].batch;
}

void RewindablePrefetcher::deliver(std::span<float* const> destinations) {
  if (!uses_queue()) return feed_.deliver(destinations);
  const DataLoader::Batch& batch = next();
  if (!is_marked_) prefetch();
  for (std::size_t i = 0; i < destinations.size(); ++i) {
    if (destinations[i] != nullptr)
      compute_.copy(destinations[i], batch.arrays[i], batch.rows * batch.fields[i].bytes());
  }
  compute_.record(*slots_[next_].delivered);
  if (is_marked_) {
    ++next_;
  } else {
    std::ranges::rotate(slots_, slots_.begin() + 1);
    --queued_;
  }
}

void RewindablePrefetcher::rewind() {
  is_marked_ = false;
  next_ = 0;
}

void RewindablePrefetcher::enqueue_batch() {
  const DataLoader::Batch& batch = feed_.next();
  if (queued_ == slots_.size()) slots_.push_back({.delivered = device_.make_event()});
  Slot& slot = slots_[queued_];
  slot.delivered->synchronize();

  const auto footprint = [&](const Field& field) {
    return round_up(batch.rows * field.bytes(), kAlignment);
  };
  Index bytes = 0;
  for (const Field& field : batch.fields) bytes += footprint(field);
  if (bytes > slot.capacity) {
    slot.memory = device_.allocate(bytes, Memory::Pinned);
    slot.capacity = bytes;
  }

  slot.batch = batch;
  std::byte* place = slot.memory.get();
  for (std::size_t i = 0; i < batch.fields.size(); place += footprint(batch.fields[i++])) {
    std::copy_n(batch.arrays[i], batch.rows * batch.fields[i].bytes(), place);
    slot.batch.arrays[i] = place;
  }
  feed_.deliver({});
  ++queued_;
}

// Fills the slot that the last delivery has freed.
void RewindablePrefetcher::prefetch() {
  if (queued_ == slots_.size()) return;
  try {
    feed_.next();
  } catch (const Error&) {
    return;  // The bad sample is a later iteration's, for which the feed throws again.
  }
  enqueue_batch();
}

}  // namespace lockstep::inline net
