// A computation as a list of ops on values that are written once.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "core/layout.h"
#include "graph/op.h"
#include "lockstep/ops.h"

namespace lockstep::inline graph {

using ValueId = int;

enum class Storage {
  Transient,   // The result of a node. Its memory is reused after its last reader.
  Temporary,   // Nodes write it in place. It has memory from its first use to its last.
  Persistent,  // Has memory of its own in the program: a constant, an input, a kept blob.
  External,    // Lives outside the program, at `address`: a parameter or its gradient.
};

// How a value is spread over the ranks.
enum class Placement {
  Replicated,  // Every rank has the same numbers.
  Sharded,     // Each rank has the part for its own samples. sample_layout.h finds the axis.
  Partial,     // The true value is the sum over the ranks, as that of a loss is.
};

struct ValueInfo {
  Shape shape;
  DataType type = DataType::Float32;
  Layout layout = Layout::Plain;
  Storage storage = Storage::Transient;
  Placement placement = Placement::Replicated;
  ValueId gradient_of = -1;      // A gradient does best in the layout of its value.
  void* address = nullptr;       // If external.
  std::vector<float> contents;   // If a constant.
  void* half_address = nullptr;  // Of a copy in 16 bits that is kept up to date.
  // Gives the contents of a large constant, which a graph that is only planned never asks for.
  std::function<std::vector<float>()> make_contents;

  bool is_constant() const { return !contents.empty() || make_contents; }
  bool is_replicated() const { return placement == Placement::Replicated; }
  Index bytes() const { return shape.count() * size_of(type); }
  bool has_layout(Layout wanted) const { return layout == wanted || layouts_coincide(shape); }
};

// Which of the `iter_size` passes of an iteration run a node.
enum class RunOn { EveryPass, FirstPass, LastPass };

// The stream of a node.
enum class StreamId { Compute, Background };

struct Origin {
  int layer = -1;  // -1 for a node of the net or the solver.
  bool backward = false;
  bool is_precise = false;  // Whether its results keep 32 bits in any precision.
};

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Origin origin;
  RunOn run_on = RunOn::EveryPass;
  StreamId stream_id = StreamId::Compute;

  template <class Kind>
  const Kind* as() const {
    return dynamic_cast<const Kind*>(op.get());
  }

  bool has_effect() const;
};

// Passes rewrite the list of nodes and add values, but a value keeps its id.
class Graph {
 public:
  explicit Graph(int ranks = 1) : ranks_(ranks) {}
  Graph(const Graph&) = delete;  // Values point to their graph.
  Graph& operator=(const Graph&) = delete;

  int ranks() const { return ranks_; }

  ValueInfo& operator[](ValueId id) { return values_[id]; }
  const ValueInfo& operator[](ValueId id) const { return values_[id]; }
  int value_count() const { return static_cast<int>(values_.size()); }

  Value value(ValueId id) { return {*this, id}; }
  Values values(const std::vector<ValueId>& ids);

  // Values that no node computes.
  Value declare(ValueInfo info);
  Value external(float* address, Shape shape, Layout layout = Layout::Plain);
  Value constant(Tensor contents);
  Value scalar(float number);
  Value filled(const Shape& shape, float number);

  // Appends a node, and returns its results.
  Values add(std::shared_ptr<const Op> op, const Values& inputs, std::vector<ValueInfo> outputs);
  Value add(std::shared_ptr<const Op> op, const Values& inputs, Shape output);

  std::vector<Node> nodes;  // In the order in which they run.
  Origin origin;            // Of the nodes that are added next.

 private:
  int ranks_;
  std::deque<ValueInfo> values_;  // A deque, so that references to shapes stay valid.
  std::unordered_map<std::uint32_t, ValueId> scalars_;
};

inline ValueInfo& info(Value value) { return value.graph()[value.id()]; }

}  // namespace lockstep::inline graph
