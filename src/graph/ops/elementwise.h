// The op behind all element-wise arithmetic, broadcasting and changes of layout.
#pragma once

#include "graph/op.h"
#include "kernels/elementwise.h"

namespace lockstep {

class ElementwiseOp final : public Op {
 public:
  explicit ElementwiseOp(Function function) : function_(function) {}

  Function function() const { return function_; }

  Values gradient(const Backward& node) const override;
  void lower(Lowering& node) const override;
  bool may_overwrite(int /*input*/) const override { return true; }

 private:
  Function function_;
};

}  // namespace lockstep
