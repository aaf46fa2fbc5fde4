// A point in the GPUs' work: for each queue, how many of its operations come before that point.
#pragma once

#include <algorithm>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::simulator {

class VectorClock {
 public:
  int size() const { return static_cast<int>(counts_.size()); }
  Index operator[](int queue) const { return queue < size() ? counts_[queue] : 0; }

  void advance(int queue, Index count) {
    if (queue >= size()) counts_.resize(queue + 1);
    counts_[queue] = std::max(counts_[queue], count);
  }

  void merge(const VectorClock& other) {
    for (int queue = other.size() - 1; queue >= 0; --queue) advance(queue, other[queue]);
  }

  // Whether everything that comes before `other` comes before this too.
  bool covers(const VectorClock& other) const {
    for (int queue = 0; queue < other.size(); ++queue) {
      if ((*this)[queue] < other[queue]) return false;
    }
    return true;
  }

 private:
  std::vector<Index> counts_;
};

}  // namespace lockstep::simulator
