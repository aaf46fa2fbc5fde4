// Where the samples of a batch lie in a value, and where an op leaves them. It works as the
// batching rules of JAX's vmap do, but follows a batch axis through reshapes, joins and cuts.
#pragma once

#include <bitset>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace lockstep::inline graph {

// How a value has come to depend on more than one sample, or on a sample's place in its batch.
enum class Mixing {
  Combination,  // An op reads several samples for one element.
  Position,     // It meets an operand that varies along the batch axis.
  Selection,    // It has only some of the samples.
  Reshape,      // No one axis runs over the samples.
  Statistics,   // Of a batch norm.
  Randomness,   // Its random numbers go by rows, which are not in the order of the samples.
  FixedSize,    // Its shape does not follow the size of the batch.
  Divisor,      // Of a loss, which does not count the samples.
  Order,        // Its rows are written, and are not in the order of the samples.
};

struct SampleLayout {
  enum class Kind {
    Shared,    // It belongs to no sample, as a weight or a sum over all ranks does.
    Separate,  // Each index of `axis` belongs to one sample, and all samples are treated alike.
    Unknown,   // The user's code has chosen its rows, as it does regions of interest.
    Summed,    // A sum over this rank's samples, which an all-reduce makes Shared.
    Mixed,
  };

  static SampleLayout shared(bool is_constant = false);
  // Unknown, unless each sample can have the same number of rows.
  static SampleLayout by_rows(const Shape& shape, Index samples);
  static SampleLayout mixed(Mixing how, int layer);

  // Whether the first axis has all rows of the first sample, then all of the second, and so on.
  bool is_in_order(const Shape& shape, Index samples) const;

  Kind kind = Kind::Unknown;

  // If Separate. The axis goes over all samples with runs[0] indices for each, then over all of
  // them again with runs[1], and so on, repeating up to its end. So N x T flattened has the runs
  // {T}, and both T x N flattened and two batches end to end have {1}. The list is as short as can
  // be.
  int axis = 0;
  std::vector<Index> runs;

  // If Shared: the axes along which it only repeats itself.
  std::bitset<Shape::kMaxRank> broadcast_axes;

  // If Summed or Mixed: how that first came about, and in which layer.
  Mixing mixing = Mixing::Combination;
  int layer = -1;
};

// The layout of each of the node's outputs, in a batch of at least two samples.
std::vector<SampleLayout> propagate_samples(const Graph& graph, const Node& node,
                                            std::span<const SampleLayout> inputs, Index samples);

}  // namespace lockstep::inline graph
