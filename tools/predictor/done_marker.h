// The file that marks a part as finished, and says which input each of its rows was computed from.
#pragma once

#include "predictor/rows.h"

namespace lockstep::predictor {

// It is stored as receipts/receipts_K.jsonl: a line of totals, then a line for each failure, and
// then a line for each row.
struct DoneMarker {
  // Returns nothing if the text is damaged.
  static std::optional<DoneMarker> parse(std::string_view text);
  std::string text() const;

  Stats stats;
  std::vector<Index> file_sizes;  // For each array, and then for the metadata.
  // CRC-32 of each array's rows, and then the sum of those of any masks, or that of summaries that
  // hold answers. Format 1 has none.
  std::vector<std::uint32_t> row_checksums;
  std::string failures;
  std::string summaries;
  // Format 1 has no summaries, but the CRC-32 of a few inputs, by their index.
  std::optional<std::map<Index, std::uint32_t>> checksums;
};

std::string summary_line(const RowSummary& summary);
// A damaged line gives a summary that matches no input.
RowSummary parse_summary(std::string_view line);

// Splits text into lines that keep their line feeds. Text after the last line feed is left out.
std::vector<std::string_view> whole_lines(std::string_view text);

}  // namespace lockstep::predictor
