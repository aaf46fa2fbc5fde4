#include "data/device_prefetcher.h"

#include <algorithm>

namespace lockstep::inline data {

DevicePrefetcher::DevicePrefetcher(const ReadingPlan& plan, int threads, Device& device,
                                   Stream& compute, LoaderStats& stats)
    : device_(device),
      compute_(compute),
      stats_(stats),
      upload_(device.make_stream(Priority::Normal)),
      drained_(device.make_event()) {
  const Index rows = plan.most_rows();
  const Fields fields = plan.batch_fields();
  for (Slot& slot : on_device_) {
    slot.emptied = device.make_event();
    reserve(slot, fields, rows, Memory::Device);
  }
  // Enough batches to keep all threads at work, besides those on their way to the device.
  const Index ahead = std::max<Index>(2, divide_up(2 * threads, std::max<Index>(rows, 1)));
  on_host_.resize(on_device_.size() + ahead);
  std::vector<DataLoader::BatchBuffers> buffers;
  for (Slot& slot : on_host_) {
    slot.emptied = device.make_event();
    if (!plan.shapes_vary) reserve(slot, fields, rows, Memory::Pinned);
    buffers.emplace_back();
    for (const Buffer& array : slot.arrays) buffers.back().push_back(array.get());
  }
  loader_.emplace(plan, buffers, threads);
}

DevicePrefetcher::~DevicePrefetcher() {
  synchronize_noexcept(*upload_);
  synchronize_noexcept(compute_);
}

void DevicePrefetcher::reserve(Slot& slot, const Fields& fields, Index rows, Memory memory) {
  slot.arrays.resize(fields.size());
  slot.capacities.resize(fields.size(), -1);
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const Index bytes = rows * fields[i].bytes();
    if (bytes <= slot.capacities[i]) continue;
    slot.emptied->synchronize();
    slot.arrays[i] = device_.allocate(bytes, memory);
    slot.capacities[i] = bytes;
  }
}

const DataLoader::Batch& DevicePrefetcher::next() {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  const DataLoader::Batch* batch = loader_->next(0ms);
  if (batch != nullptr) return *batch;

  // The host runs ahead, so its waiting costs nothing for as long as the device has work.
  compute_.record(*drained_);
  for (int polls = 0; polls < 1000 && batch == nullptr && !drained_->reached(); ++polls)
    batch = loader_->next(1ms);
  if (batch != nullptr) return *batch;
  const Clock::time_point start = Clock::now();
  batch = &loader_->await_next();
  if (batches_ > 0)
    stats_.starved_seconds += std::chrono::duration<double>(Clock::now() - start).count();
  return *batch;
}

void DevicePrefetcher::note_skipped(const DataLoader::Batch& batch) {
  for (const auto& [row, messages] : batch.skipped) {
    for (const std::string& message : messages) {
      ++stats_.skipped;
      std::vector<std::string>& known = stats_.messages;
      if (known.size() < LoaderStats::kMostMessages && std::ranges::count(known, message) == 0)
        known.push_back(message);
    }
  }
}

void DevicePrefetcher::deliver(std::span<float* const> destinations) {
  // The batch before the last has left its pinned slot, unless the device is two batches behind.
  if (batches_ >= on_device_.size()) {
    on_host_[(batches_ - on_device_.size()) % on_host_.size()].emptied->synchronize();
    loader_->give_back();
  }
  const DataLoader::Batch& batch = next();
  loader_->take();
  note_skipped(batch);
  Slot& host = on_host_[batches_ % on_host_.size()];
  Slot& device = on_device_[batches_ % on_device_.size()];
  ++batches_;
  const auto bytes = [&](std::size_t field) { return batch.rows * batch.fields[field].bytes(); };

  reserve(device, batch.fields, batch.rows, Memory::Device);
  upload_->wait(*device.emptied);
  for (std::size_t i = 0; i < destinations.size(); ++i)
    upload_->copy(device.arrays[i].get(), batch.arrays[i], bytes(i));
  upload_->record(*host.emptied);

  compute_.wait(*host.emptied);
  for (std::size_t i = 0; i < destinations.size(); ++i)
    compute_.copy(destinations[i], device.arrays[i].get(), bytes(i));
  compute_.record(*device.emptied);
}

}  // namespace lockstep::inline data
