// Carries batches from a data set to a program's inputs: through pinned memory, and then, while the
// device still computes on the last batch, into one of two buffers there.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/data_loader.h"
#include "device/device.h"

namespace lockstep::inline data {

// How long the device has waited for data, and which samples were skipped.
struct LoaderStats {
  static constexpr std::size_t kMostMessages = 100;

  double starved_seconds = 0;  // While the device was idle. The first batch does not count.
  Index skipped = 0;
  std::vector<std::string> messages;  // The first distinct errors of the skipped samples.
};

class DevicePrefetcher {
 public:
  DevicePrefetcher(const ReadingPlan& plan, int threads, Device& device, Stream& compute,
                   LoaderStats& stats);
  DevicePrefetcher(const DevicePrefetcher&) = delete;
  DevicePrefetcher& operator=(const DevicePrefetcher&) = delete;
  ~DevicePrefetcher();

  // Waits for the next batch.
  const DataLoader::Batch& next();
  // Enqueues, on the compute stream, the copy of the next batch's fields to these places.
  void deliver(std::span<float* const> destinations);

 private:
  struct Slot {
    std::vector<Buffer> arrays;
    std::vector<Index> capacities;
    std::unique_ptr<Event> emptied;
  };

  void reserve(Slot& slot, const Fields& fields, Index rows, Memory memory);
  void note_skipped(const DataLoader::Batch& batch);

  Device& device_;
  Stream& compute_;
  LoaderStats& stats_;
  std::unique_ptr<Stream> upload_;
  std::unique_ptr<Event> drained_;
  std::vector<Slot> on_host_;
  std::array<Slot, 2> on_device_;
  std::size_t batches_ = 0;
  std::optional<DataLoader> loader_;
};

}  // namespace lockstep::inline data
