// The one stream of samples that all ranks take their batches from.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/random.h"
#include "data/packing.h"

namespace lockstep::inline data {

// The first `count` samples take this share of the stream, evenly spread, and the others the rest.
// Each group has epochs of its own.
struct Quota {
  Index count;
  float share;
};

// Each position draws a class, and then one of its samples. PyTorch's WeightedRandomSampler does
// the same if a sample's weight is one over the size of its class.
struct ClassBalance {
  Index draw(RandomKey draw_key) const;

  std::vector<std::vector<Index>> samples;  // Of each class that has any.
  RandomKey key;
};

// Which sample stands at each position of the stream.
struct SampleOrder {
  Index sample_at(Index position) const;
  // Picks a random sample to replace `index`, from the same group if there is a quota.
  Index any_like(Index index, RandomKey key) const;

  Index size;
  std::optional<RandomKey> shuffle;  // Gives each epoch a permutation of its own.
  std::optional<Quota> quota;
  std::shared_ptr<const ClassBalance> balance;  // Replaces the two above.
};

// How the batches of a stream of texts become passes.
struct Packing {
  std::vector<PackedPass> passes_of(Index position, Index examples) const;

  std::span<const Index> lengths;  // By sample. They are the data set's.
  SampleOrder order;
  PassLimits limits;
  int ranks;
};

// Cuts the stream into global batches. A batch is one pass, unless it is packed.
struct BatchCursor {
  Index next_size() const { return epoch > 0 ? std::min(batch, epoch - position % epoch) : batch; }
  // Only if there is a packing.
  const PackedPass& next_pass() const { return passes()[pass]; }
  bool ends_batch() const { return !packing || pass + 1 == passes().size(); }
  // Moves on by one pass.
  void advance();
  void seek(Index first_sample);
  const std::vector<PackedPass>& passes() const;

  Index position = 0;  // Of the batch's first sample.
  Index batch = 1;
  Index epoch = 0;  // If not 0, a batch stops at each multiple of this.

  std::shared_ptr<const Packing> packing;
  std::size_t pass = 0;  // Within the batch.
  Index tokens = 0;      // Of all ranks, in the passes that it has advanced over.
  mutable std::vector<PackedPass> cached_passes;
};

}  // namespace lockstep::inline data
