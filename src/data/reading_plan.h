// What a rank reads from a source: which samples, in which batches, and in what form.
#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"

namespace lockstep::inline data {

struct ReadingPlan {
  // This rank's part of a global batch.
  Part part_of(Index batch) const { return {batch, rank, ranks}; }

  // A batch that is mixed has two spare rows for partners that belong to other ranks or batches,
  // and a last field that gives each sample's partner's row.
  Index rows_for(Index samples) const { return mixes ? samples + 2 : samples; }
  Fields batch_fields() const;

  // The sample at a position of the stream. For each bad one that was replaced, `skipped` gains a
  // message.
  Sample read_at(Index position, std::vector<std::string>& skipped) const;
  // Throws Error if the sample cannot join a batch.
  void check_fields(const Sample& sample) const;

  std::shared_ptr<const Dataset> source;
  Fields fields;
  SampleOrder order;
  RandomKey augmentation;
  BatchCursor cursor;
  int rank = 0;
  int ranks = 1;
  bool skips_unreadable = false;
  bool mixes = false;        // Each sample with its neighbour in the stream: 0 and 1, 2 and 3, ...
  bool shapes_vary = false;  // A rank has one sample at most, whose fields may differ from these.
  // Those of the sources that a joined_plan reads as one. Empty for a single source.
  std::vector<ReadingPlan> paired;
};

}  // namespace lockstep::inline data
