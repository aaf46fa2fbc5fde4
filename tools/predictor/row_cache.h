// The rows that earlier runs computed, found by the fingerprints of their inputs.
#pragma once

#include "predictor/part_files.h"

namespace lockstep::predictor {

// The rows stay on the disk, and only their index is in memory. Any thread may call it.
class RowCache {
 public:
  struct Entry {
    InputFingerprint input;
    Index summary_offset;  // Where its summary starts in the part's done marker.
    std::int32_t summary_bytes;
    std::int32_t part;
    std::int32_t row;
    bool is_ranked;
  };

  // Skips the parts that are damaged or unfinished.
  RowCache(std::vector<PartFiles> parts, int threads);

  bool empty() const { return entries_.empty(); }
  // Null if there is no such row.
  const Entry* find(const InputFingerprint& input, bool needs_ranking) const;
  Row read(const Entry& entry) const;

 private:
  std::vector<Entry> entries_of(std::int32_t part) const;

  std::vector<PartFiles> parts_;
  std::vector<std::vector<std::filesystem::path>> masks_;  // By part and row.
  std::vector<Entry> entries_;  // Sorted by input, and then by is_ranked.
};

}  // namespace lockstep::predictor
