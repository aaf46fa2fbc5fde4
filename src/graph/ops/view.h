// Ops whose output is their first input's memory.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

class ViewOp : public Op {
 public:
  void lower(Lowering& /*node*/) const final {}
  bool is_view() const final { return true; }
  bool takes_half(int /*input*/) const final { return true; }
};

// Returns x in this layout, which the element-wise ops that read the result then follow.
Value in_layout(Value x, Layout layout);

}  // namespace lockstep::inline graph
