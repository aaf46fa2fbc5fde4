// The base of convolutions and matrix products, into which the following ops can be fused.
#pragma once

#include <cmath>

#include "graph/graph.h"
#include "kernels/epilogue.h"

namespace lockstep::inline graph {

// The inputs are the two factors. The second factor may be weights.
class ProductOp : public Op {
 public:
  bool is_matmul_operand(int /*input*/) const final { return true; }
  bool takes_mixed_types() const final { return true; }
  void lower(Lowering& node) const final { lower_with(node, {}); }

  // The axis of the result that a bias runs along. An op that returns nothing takes no epilogue.
  virtual std::optional<int> bias_axis() const = 0;
  virtual void lower_with(Lowering& node, const Epilogue& epilogue) const = 0;
  // Nothing, unless the op is a matrix product.
  virtual std::optional<Transposes> transposes() const { return std::nullopt; }
  // Nothing, unless the op is a convolution's forward pass.
  virtual std::optional<Window> forward_window() const { return std::nullopt; }
};

std::shared_ptr<const ProductOp> convolution_op(Window window);

// A product with an epilogue. Its inputs are the factors, then the bias and the addend, if any.
class FusedProductOp final : public Op {
 public:
  struct Form {
    bool bias = false;
    bool addend = false;
    bool relu = false;
    float ceiling = INFINITY;
  };

  static constexpr int kBias = 2;

  FusedProductOp(std::shared_ptr<const ProductOp> product, Form form)
      : product_(std::move(product)), form_(form) {}

  const std::shared_ptr<const ProductOp>& product() const { return product_; }
  Form form() const { return form_; }

  Values gradient(const Backward& node) const override;
  void lower(Lowering& node) const override;
  double multiply_adds(const Graph& graph, const Node& node) const override {
    return product_->multiply_adds(graph, node);
  }
  std::optional<Layout> layout() const override { return product_->layout(); }
  bool is_matmul_operand(int input) const override { return input < kBias; }
  bool takes_mixed_types() const override { return true; }
  bool takes_half(int input) const override { return input >= kBias + (form_.bias ? 1 : 0); }

 private:
  std::shared_ptr<const ProductOp> product_;
  Form form_;
};

}  // namespace lockstep::inline graph
