// A copy of a net's running statistics, for undoing what a pass does to them.
#pragma once

#include "net/parameters.h"

namespace lockstep {

// The copy stays on the device, and no call waits for it.
class SavedStatistics {
 public:
  SavedStatistics(const Parameters& parameters, Executor& executor)
      : parameters_(parameters), executor_(executor) {}

  void save();
  // Brings back what the last save copied, once. Without a copy, it does nothing.
  void restore();
  void discard() { statistics_.clear(); }

 private:
  const Parameters& parameters_;
  Executor& executor_;
  std::vector<std::span<float>> statistics_;
  Buffer copy_;
};

}  // namespace lockstep
