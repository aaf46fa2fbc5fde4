#include "predictor/verification.h"

#include <iterator>
#include <sstream>

#include "core/parallel.h"
#include "predictor/work_queue.h"

namespace lockstep::predictor {
namespace {

// What a part says of one input.
struct StoredLines {
  std::string_view line;     // From the metadata or, if there is no summary, from the failures.
  std::string_view summary;  // The summary of the input's row. Empty if it failed.
};

// Merges a part's rows and failures into one entry for each input, starting at `first`.
std::vector<StoredLines> lines_by_input(const DoneMarker& marker, std::string_view metadata,
                                        Index first) {
  const std::vector<std::string_view> rows = whole_lines(metadata);
  const std::vector<std::string_view> summaries = whole_lines(marker.summaries);
  const std::vector<std::string_view> failures = whole_lines(marker.failures);
  std::vector<StoredLines> merged;
  std::size_t row = 0;
  for (const std::string_view failure : failures) {
    for (const Index index = index_in(failure);
         first + std::ssize(merged) < index && row < rows.size(); ++row)
      merged.push_back({rows[row], summaries[row]});
    merged.push_back({failure});
  }
  for (; row < rows.size(); ++row) merged.push_back({rows[row], summaries[row]});
  return merged;
}

// An input that failed is decoded again, since whatever was wrong with it may have been mended.
bool is_unchanged(InputReader& reader, const RowFormat& format, Index index,
                  const StoredLines& stored) {
  if (stored.summary.empty()) {
    const LoadedInput input = reader.read(index);
    return input.error && stored.line == failure_line(index, input.metadata, *input.error);
  }
  const LoadedInput input = reader.identify(index);
  const RowSummary summary = parse_summary(stored.summary);
  return !input.error && input.fingerprint == summary.input &&
         format.matches(stored.line, index, input.metadata, summary);
}

bool is_current(const OutputFolder& folder, Index part, InputReader& reader, int threads) {
  const std::optional<DoneMarker> marker = folder.files(part).read_marker();
  if (!marker || marker->checksums) return false;
  const std::optional<std::string> metadata = folder.files(part).read_metadata(*marker);
  if (!metadata) return false;
  const Index first = folder.range(part).first;
  const std::vector<StoredLines> stored = lines_by_input(*marker, *metadata, first);
  if (std::ssize(stored) != folder.input_count({part})) return false;
  std::atomic<bool> has_changed = false;
  parallel_for(std::ssize(stored), threads, [&](Index i) {
    if (!has_changed && !is_unchanged(reader, folder.format(), first + i, stored[i]))
      has_changed = true;
  });
  return !has_changed;
}

}  // namespace

std::set<Index> find_current_parts(ProcessGroup& world, const OutputFolder& folder,
                                   InputReader& reader, int threads) {
  const std::vector<Index> finished =
      world.is_root() ? folder.finished_parts() : std::vector<Index>();
  WorkQueue queue(world, finished, folder.input_count(finished), "earlier inputs checked");
  std::string own;
  while (const std::optional<Index> part = queue.take()) {
    if (is_current(folder, *part, reader, threads)) own += std::to_string(*part) + ' ';
    queue.advance(folder.input_count({*part}));
  }
  queue.finish();

  std::set<Index> current;
  for (const std::string& text : world.all_gather(own)) {
    std::istringstream numbers(text);
    current.insert(std::istream_iterator<Index>(numbers), {});
  }
  return current;
}

}  // namespace lockstep::predictor
