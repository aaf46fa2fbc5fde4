// Turns a set of maps and reductions into one kernel, if one loop nest can compute them all.
#pragma once

#include <optional>
#include <span>

#include "graph/ops/fused.h"
#include "graph/ops/strided.h"

namespace lockstep::inline graph {

class FusionBuilder {
 public:
  // The graph's layouts are final, and it has no view nodes: `viewed` says whose memory a value is.
  FusionBuilder(const Graph& graph, std::span<const ValueId> viewed);

  bool is_fusible(int node) const { return !operands_[node].empty(); }
  // The elements that a fusible node goes through.
  Index work_of(int node) const;

  // `nodes` are sorted and fusible. `outputs` are those of their results that must be stored, and
  // any other is computed where it is needed. With `columns`, the loop nest is a matrix of that
  // width, in the order of the outputs' memory.
  std::optional<FusedKernel> build(std::span<const int> nodes, std::span<const ValueId> outputs,
                                   Index columns = 0) const;

 private:
  class Attempt;

  // Maps an offset in one array to an offset in another. Each loop has its stride in both. A map's
  // loops go from its output to an input, and a reduction's from its input to its output.
  struct OffsetMap {
    Index offset;
    std::vector<Loop<2>> loops;
  };

  const Graph& graph_;
  std::span<const ValueId> viewed_;
  std::vector<std::vector<OffsetMap>> operands_;  // By node and input.
};

}  // namespace lockstep::inline graph
