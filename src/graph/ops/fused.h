// The op that the fusion pass makes of a group of nodes.
#pragma once

#include <optional>

#include "device/fusion.h"
#include "graph/graph.h"

namespace lockstep::inline graph {

// A fusion whose arrays are values of a graph, and have no addresses yet.
struct FusedKernel {
  struct Array {
    ValueId value;
    Index offset;
    bool is_in_order;  // Whether the loop nest goes through all of it, in the order of its memory.
  };

  // Whether the fusion reads or writes each element of the value at its own step of the loop nest.
  bool takes_in_order(ValueId value) const;

  Fusion fusion;
  std::vector<Array> arrays;  // One for each of the fusion's.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;  // The first one is written last.
};

// It names its values by their ids, so no later pass may replace a node's inputs or outputs.
class FusedOp final : public Op {
 public:
  // With a `product`, the kernel is that node's epilogue, and the op does the work of both.
  explicit FusedOp(FusedKernel kernel, std::optional<Node> product = std::nullopt)
      : kernel_(std::move(kernel)), product_(std::move(product)) {}

  const Fusion& fusion() const { return kernel_.fusion; }
  const std::optional<Node>& product() const { return product_; }

  void lower(Lowering& node) const override;
  bool may_overwrite(int input) const override;
  double multiply_adds(const Graph& graph, const Node& node) const override;

 private:
  FusedKernel kernel_;
  std::optional<Node> product_;
};

}  // namespace lockstep::inline graph
