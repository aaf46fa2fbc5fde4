#include "data/feed.h"

namespace lockstep {

Feed::Feed(Source& source, const ReadingPlan& plan, Device& device, Stream& compute)
    : compute_(compute), upload_(device.make_stream(Urgency::Normal)) {
  for (const Shape& shape : source.shapes()) {
    sample_bytes_.push_back(shape.count() * Index{sizeof(float)});
  }
  const Part largest = plan.part_of(plan.cursor.batch);
  for (Slot& slot : on_device_)
    slot = make_slot(device, Memory::Device, largest.end - largest.first);
  std::vector<Prefetcher::Slot> addresses;
  for (Slot& slot : on_host_) {
    slot = make_slot(device, Memory::Pinned, largest.end - largest.first);
    addresses.emplace_back();
    for (const Buffer& top : slot.tops) addresses.back().push_back(elements<float>(top));
  }
  prefetcher_.emplace(source, plan, std::move(addresses));
}

Feed::~Feed() {
  settle(*upload_);
  settle(compute_);
}

Feed::Slot Feed::make_slot(Device& device, Memory memory, Index samples) const {
  Slot slot{{}, device.make_event()};
  for (const Index bytes : sample_bytes_)
    slot.tops.push_back(device.allocate(samples * bytes, memory));
  return slot;
}

void Feed::deliver(std::span<float* const> tops) {
  // The batch before the last has left its pinned slot, unless the device is two batches behind.
  if (batches_ >= on_device_.size()) {
    on_host_[(batches_ - on_device_.size()) % on_host_.size()].emptied->synchronize();
    prefetcher_->give_back();
  }
  const Index samples = prefetcher_->take();
  Slot& host = on_host_[batches_ % on_host_.size()];
  Slot& device = on_device_[batches_ % on_device_.size()];
  ++batches_;

  upload_->wait(*device.emptied);
  for (std::size_t i = 0; i < tops.size(); ++i) {
    upload_->copy(device.tops[i].get(), host.tops[i].get(), samples * sample_bytes_[i]);
  }
  upload_->record(*host.emptied);

  compute_.wait(*host.emptied);
  for (std::size_t i = 0; i < tops.size(); ++i) {
    compute_.copy(tops[i], device.tops[i].get(), samples * sample_bytes_[i]);
  }
  compute_.record(*device.emptied);
}

}  // namespace lockstep
