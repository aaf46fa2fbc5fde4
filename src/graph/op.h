// The interface through which the passes query an op. An op's shape rule is the free function that
// adds the op to a graph.
#pragma once

#include <optional>

#include "core/handle.h"
#include "core/layout.h"
#include "lockstep/ops.h"

namespace lockstep::inline graph {

class Lowering;
struct Node;

// A node, as its gradient rule sees it.
struct Backward {
  Values inputs;
  Values outputs;
  // The outputs' gradients. An output that reaches no loss has an empty one, but at least one is
  // not empty.
  Values gradients;
};

// What an op does with the slices of an input along one of its axes.
struct AxisRole {
  enum Kind {
    Combined,      // An element of an output may depend on several slices.
    Parallel,      // Slice i of the outputs along `axis` depends on slice i alone.
    Summed,        // The slices are added up.
    Concatenated,  // The slices of all inputs are laid end to end.
    Split,         // The slices are divided among the outputs, and lie along `axis` there.
    Reshaped,      // The elements keep their order, in another shape.
    Heads,         // As Parallel, but for whole heads. The features of a head are combined.
    Contracted,    // A product sums over them, or a lookup picks among them.
    Unread,        // Only the op's gradient reads the input.
  };

  static AxisRole parallel_if(bool holds, int axis) { return {holds ? Parallel : Combined, axis}; }

  Kind kind = Combined;
  int axis = 0;
  Index heads = 0;   // For Heads: how many there are. With grouped heads, it counts the groups.
  int sections = 1;  // For Heads: 3 if the axis has all queries, then all keys, then all values.
};

class Op : public AbstractBase {
 public:
  // Returns the gradients of the inputs, in order; an empty or missing entry means none. A gradient
  // that nobody needs costs nothing, since dead code is pruned.
  virtual Values gradient(const Backward& /*node*/) const { return {}; }

  // Plans the kernels and library calls that compute the node.
  virtual void lower(Lowering& node) const = 0;

  // For the count of FLOPs, in which only convolutions and matrix products figure.
  virtual double multiply_adds(const Graph& /*graph*/, const Node& /*node*/) const { return 0; }

  // Used by sample_layout.h and split_tensors.h, which query only forward ops, before any fusion.
  virtual AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                             int /*axis*/) const {
    return {};
  }

  // The layout that all the op's inputs and outputs must have, or nothing if it accepts any layout.
  virtual std::optional<Layout> layout() const { return std::nullopt; }

  // For an op that accepts any layout: whether its output must have its first input's layout.
  virtual bool keeps_layout() const { return false; }

  // choose_precision gives half precision to each input that is a matmul operand, and to the
  // outputs of an op that has such inputs.
  virtual bool is_matmul_operand(int /*input*/) const { return false; }
  // Whether such an op can leave operands and results in FP32, on a device with mixed types.
  virtual bool takes_mixed_types() const { return false; }
  // Whether this output is FP32 in any precision, as statistics and indices are.
  virtual bool keeps_fp32(int /*output*/) const { return false; }
  // Whether the outputs may be in half precision if this input is.
  virtual bool passes_type(int /*input*/) const { return false; }
  // Whether this input may be in half precision. If not, it is converted to FP32 for the op.
  virtual bool takes_half(int input) const { return passes_type(input); }

  virtual bool is_collective() const { return false; }

  // Whether the op's output shares its first input's memory.
  virtual bool is_view() const { return false; }

  // Whether the op writes to this input, which must then not be transient.
  virtual bool modifies(int /*input*/) const { return false; }

  // Whether the first output may reuse this input's memory, if both have the same shape and layout.
  virtual bool may_overwrite(int /*input*/) const { return false; }
};

// An op that the pass `decompose` writes out in other ops, once it has its gradient and its type.
class CompositeOp : public Op {
 public:
  // Returns the outputs, each of which must be the result of a new node.
  virtual Values decompose(const Values& inputs) const = 0;
  void lower(Lowering& node) const final;
};

class ChannelsLastOp : public Op {
 public:
  std::optional<Layout> layout() const final { return Layout::ChannelsLast; }
};

}  // namespace lockstep::inline graph
