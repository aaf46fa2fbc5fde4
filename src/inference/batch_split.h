// Decides whether each thread of a CPU should take whole samples through the net on its own. That
// spares the threads a meeting after each layer, and keeps a few samples' blobs in their caches.
#pragma once

#include "inference/loaded_model.h"

namespace lockstep {

struct BatchSplit {
  Index samples;
  Index parts;
  Shapes outputs;  // Of the whole batch.
};

// Gives nothing if a sample's outputs could depend on the rest of its batch, or if the parts would
// be too small or too unequal to pay.
std::optional<BatchSplit> split_batch(const LoadedModel& model, const Shapes& inputs, int threads);

}  // namespace lockstep
