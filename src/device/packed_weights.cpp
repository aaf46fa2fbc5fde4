#include "device/packed_weights.h"

namespace lockstep::inline device {

void* PackedWeights::find(const void* weights, const std::string& form, Index bytes,
                          const std::function<void(void*)>& pack) {
  const std::scoped_lock lock(mutex_);
  Buffer& known = copies_[{weights, form}];
  if (!known) {
    Buffer copy = device_.allocate(bytes, Memory::Device);
    pack(copy.get());
    known = std::move(copy);
    bytes_ += bytes;
  }
  return known.get();
}

void PackedWeights::mark_expendable(const void* weights, Index bytes) {
  const std::scoped_lock lock(mutex_);
  expendable_[weights] = bytes;
}

Index PackedWeights::give_up(const void* weights) {
  const std::scoped_lock lock(mutex_);
  const auto entry = expendable_.extract(weights);
  const Index bytes = entry ? entry.mapped() : 0;
  bytes_ -= bytes;
  return bytes;
}

Index PackedWeights::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

}  // namespace lockstep::inline device
