// A copy of a net's running statistics, for undoing what a pass does to them.
#pragma once

#include "net/parameter_store.h"

namespace lockstep::inline net {

// The copy stays on the device, and no call waits for it.
class SavedStatistics {
 public:
  SavedStatistics(const ParameterStore& parameters, Executor& executor)
      : parameters_(parameters), executor_(executor) {}

  void save();
  // Brings back what the last save copied, once. Without a copy, it does nothing.
  void restore();
  void discard() { statistics_.clear(); }

 private:
  const ParameterStore& parameters_;
  Executor& executor_;
  std::vector<std::span<float>> statistics_;
  Buffer copy_;
};

}  // namespace lockstep::inline net
