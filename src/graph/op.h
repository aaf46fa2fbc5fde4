// What the passes need to know of an op. Its shape rule is the function that adds it to a graph.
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
  Values gradients;  // Of the outputs. Those that reach no loss are empty, but not all of them.
};

// What an op does with the slices of an input along one of its axes.
struct AxisRole {
  enum Kind {
    Combined,      // An element of an output may depend on several of them.
    Parallel,      // Slice i of the outputs along `axis` depends on slice i alone.
    Summed,        // They are added up.
    Concatenated,  // Those of all inputs are laid end to end.
    Split,         // They are dealt to the outputs, and lie along `axis` there.
    Reshaped,      // The elements keep their order, under other axes.
    Unread,        // The input only serves the gradient.
  };

  static AxisRole parallel_if(bool holds, int axis) { return {holds ? Parallel : Combined, axis}; }

  Kind kind = Combined;
  int axis = 0;
};

class Op : public Interface {
 public:
  // The gradients of the inputs, in order; an empty or missing entry means none. It costs nothing
  // to compute one that nobody needs, since it is pruned.
  virtual Values gradient(const Backward& /*node*/) const { return {}; }

  // Plans the kernels and library calls that compute it.
  virtual void lower(Lowering& node) const = 0;

  // For the count of FLOPs, in which only convolutions and matrix products figure.
  virtual double multiply_adds(const Graph& /*graph*/, const Node& /*node*/) const { return 0; }

  // For graph/sample_layout.h, which asks only the ops of a forward pass before any fusion.
  virtual AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                             int /*axis*/) const {
    return {};
  }

  // The layout of all its inputs and outputs. Without one, it takes them as they lie.
  virtual std::optional<Layout> layout() const { return std::nullopt; }

  // Without a layout: whether its output must lie as its first input does.
  virtual bool keeps_layout() const { return false; }

  // These four are for choose_precision. A product's factors are narrow, and so are this many of
  // its outputs.
  virtual bool is_matmul_operand(int /*input*/) const { return false; }
  virtual int product_count() const { return 1; }
  // Whether its first output may be narrow if this input is.
  virtual bool passes_type(int /*input*/) const { return false; }
  // If not, a narrow input is widened for it.
  virtual bool takes_half(int input) const { return passes_type(input); }

  virtual bool is_collective() const { return false; }

  // Whether its output is its first input's memory.
  virtual bool is_view() const { return false; }

  // Whether it writes to an input, which must then be lasting or external.
  virtual bool modifies(int /*input*/) const { return false; }

  // Whether its first output may take the memory of an input of the same shape and layout.
  virtual bool may_overwrite(int /*input*/) const { return false; }
};

class ChannelsLastOp : public Op {
 public:
  std::optional<Layout> layout() const final { return Layout::ChannelsLast; }
};

}  // namespace lockstep::inline graph
