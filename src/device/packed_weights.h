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

  // Has `pack` fill a new copy, unless there is one. The form names all that a copy depends on.
  void* find(const void* weights, const std::string& form, Index bytes,
             const std::function<void(void* copy)>& pack);
  // Promises that only one matrix product reads these weights.
  void mark_expendable(const void* weights, Index bytes);
  // For a device that has packed such weights, and will always use that copy: how many of their
  // bytes it may now free. That is 0 for any others, and the second time.
  Index give_up(const void* weights);

  // Of the copies, less what was given up.
  Index bytes() const;

 private:
  Device& device_;
  mutable std::mutex mutex_;
  std::map<std::pair<const void*, std::string>, Buffer> copies_;
  std::map<const void*, Index> expendable_;
  Index bytes_ = 0;
};

}  // namespace lockstep::inline device
