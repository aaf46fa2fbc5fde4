// What a rank reads from a data set: which samples, in which batches, and in what form.
#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"

namespace lockstep::inline data {

struct ReadingPlan {
  bool packs() const { return cursor.packing != nullptr; }
  // This rank's part of a global batch. Of one that is packed, it may get any samples.
  Part part_of(Index batch) const { return packs() ? Part(batch, 0, 1) : Part(batch, rank, ranks); }
  // The most rows that it has in a pass.
  Index most_rows() const;

  // A batch that is mixed has two spare rows for partners that belong to other ranks or batches,
  // and a last field that gives each sample's partner's row.
  Index rows_for(Index samples) const { return mixes ? samples + 2 : samples; }
  Fields batch_fields() const;

  // Reads the sample at a position of the stream. If unreadable samples are skipped, each one is
  // replaced by a random other, and its error is added to `skipped`.
  Sample read_at(Index position, std::vector<std::string>& skipped) const;
  // Reads this rank's row of a pass of the batch at `position`.
  Sample read_packed(Index position, const PackedPass& pass) const;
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
  bool mixes = false;  // Samples mix with their neighbours in the stream: 0 with 1, 2 with 3.
  bool shapes_vary =
      false;  // A rank's batch has one sample at most, whose shapes may differ from `fields`.
  // The plans of the data sets that a joined_plan reads as one. Empty for a single data set.
  std::vector<ReadingPlan> paired;
};

}  // namespace lockstep::inline data
