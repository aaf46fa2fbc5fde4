// Carries batches from a source to a program's inputs: through pinned memory, and then, while the
// device still computes on the last batch, into one of two buffers there.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/prefetcher.h"
#include "device/device.h"

namespace lockstep {

class Feed {
 public:
  Feed(Source& source, const ReadingPlan& plan, Device& device, Stream& compute);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed();

  // Enqueues, on the compute stream, the copy of the next batch to the first tops.
  void deliver(std::span<float* const> tops);

 private:
  struct Slot {
    std::vector<Buffer> tops;
    std::unique_ptr<Event> emptied;
  };

  Slot make_slot(Device& device, Memory memory, Index samples) const;

  std::vector<Index> sample_bytes_;  // By top.
  Stream& compute_;
  std::unique_ptr<Stream> upload_;
  std::array<Slot, 4> on_host_;
  std::array<Slot, 2> on_device_;
  std::size_t batches_ = 0;
  std::optional<Prefetcher> prefetcher_;
};

}  // namespace lockstep
