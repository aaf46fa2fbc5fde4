// Tracks where a batch's samples lie within each value, from op to op. It works like the batching
// rules of JAX's vmap, but also follows a batch axis through reshapes, concatenations and slices.
#pragma once

#include <bitset>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace lockstep::inline graph {

// How a value has come to depend on more than one sample, or on a sample's place in its batch.
enum class Mixing {
  Combination,  // An op reads several samples for one element.
  Position,     // The value meets an operand that varies along the batch axis.
  Selection,    // The value has only some of the samples.
  Reshape,      // No single axis runs over the samples.
  Statistics,   // The value depends on a batch norm's statistics.
  Randomness,   // Random numbers are drawn by row, and the rows are not in sample order.
  FixedSize,    // The value's shape does not follow the size of the batch.
  Divisor,      // A loss is divided by something other than the number of samples.
  Order,        // The rows are written out, and are not in sample order.
};

struct SampleLayout {
  enum class Kind {
    Shared,    // The value belongs to no sample, like a weight or a sum over all ranks.
    Separate,  // Each index of `axis` belongs to one sample, and all samples are treated alike.
    Unknown,   // The user's code has chosen the rows, as with regions of interest.
    Summed,    // A sum over this rank's samples, which an all-reduce makes Shared.
    Mixed,
  };

  static SampleLayout shared(bool is_constant = false);
  // A layout with the samples in order along axis 0. It is Unknown unless the rows divide evenly
  // among the samples.
  static SampleLayout by_rows(const Shape& shape, Index samples);
  static SampleLayout mixed(Mixing how, int layer);

  // Whether the first axis has all rows of the first sample, then all of the second, and so on.
  bool is_in_order(const Shape& shape, Index samples) const;

  Kind kind = Kind::Unknown;

  // For Separate: `axis` goes over all samples with runs[0] indices for each, then over all samples
  // again with runs[1] indices, and so on, repeating to the end of the axis. So N x T flattened has
  // the runs {T}, while T x N flattened and two concatenated batches both have {1}. `runs` is as
  // short as possible.
  int axis = 0;
  std::vector<Index> runs;

  // For Shared: the axes along which the value only repeats itself.
  std::bitset<Shape::kMaxRank> broadcast_axes;

  // For Summed and Mixed: what first mixed the samples, and in which layer.
  Mixing mixing = Mixing::Combination;
  int layer = -1;
};

// The layout of each of the node's outputs, in a batch of at least two samples.
std::vector<SampleLayout> propagate_samples(const Graph& graph, const Node& node,
                                            std::span<const SampleLayout> inputs, Index samples);

}  // namespace lockstep::inline graph
