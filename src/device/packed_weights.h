// Copies of weights that never change, in the forms that a device's routines read fastest.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "device/device.h"

namespace lockstep {

// Any number of threads may share one. Nothing else may use its device meanwhile.
class PackedWeights {
 public:
  explicit PackedWeights(Device& device) : device_(device) {}

  // Has `pack` fill a new copy, unless there is one. The form names all that a copy depends on.
  void* find(const void* weights, const std::string& form, Index bytes,
             const std::function<void(void* copy)>& pack);
  Index bytes() const;

 private:
  Device& device_;
  mutable std::mutex mutex_;
  std::map<std::pair<const void*, std::string>, Buffer> copies_;
  Index bytes_ = 0;
};

}  // namespace lockstep
