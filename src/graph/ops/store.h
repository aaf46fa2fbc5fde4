// Writing a value to memory that outlives the pass.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

enum class StoreMode { Assign, Accumulate };

// The destination must not be transient, and the source broadcasts to its shape.
void store(Value source, Value destination, StoreMode mode = StoreMode::Assign);

// Returns a persistent copy of x, in Caffe's axis order.
Value keep(Value x);

// Where possible, the memory plan computes the source directly in the destination, and nothing is
// copied.
class StoreOp final : public Op {
 public:
  enum Input { kSource, kDestination };

  explicit StoreOp(StoreMode mode) : mode_(mode) {}

  StoreMode mode() const { return mode_; }

  bool modifies(int input) const override { return input == kDestination; }
  bool takes_half(int /*input*/) const override { return true; }
  void lower(Lowering& node) const override;

 private:
  StoreMode mode_;
};

}  // namespace lockstep::inline graph
