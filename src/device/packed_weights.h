// Copies of weights that never change, in the forms that a device's routines read fastest.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "device/device.h"

namespace lockstep::inline device {

// Any number of threads may share one. Nothing else may use its device meanwhile.
class PackedWeights {
 public:
  explicit PackedWeights(Device& device) : device_(device) {}

  // Returns the packed copy of the weights, which `pack` fills at the first call. `form` must name
  // all that the copy depends on.
  void* find(const void* weights, const std::string& form, Index bytes,
             const std::function<void(void* copy)>& pack);
  // Promises that only one matrix product reads these weights.
  void mark_expendable(const void* weights, Index bytes);
  // For a device that will use only its packed copy from now on. Returns how many bytes of the
  // original it may free: 0 unless the weights are expendable, and 0 at a second call.
  Index give_up(const void* weights);

  // The size of all copies, less the originals that were given up.
  Index bytes() const;

 private:
  Device& device_;
  mutable std::mutex mutex_;
  std::map<std::pair<const void*, std::string>, Buffer> copies_;
  std::map<const void*, Index> expendable_;
  Index bytes_ = 0;
};

}  // namespace lockstep::inline device
