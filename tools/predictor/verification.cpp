#include "predictor/verification.h"

#include <iterator>
#include <sstream>

#include "core/parallel.h"
#include "predictor/dealer.h"

namespace lockstep::predictor {
namespace {

// What a part says of one input.
struct StoredLines {
  std::string_view line;     // Of the metadata or, if there is no summary, of the failures.
  std::string_view summary;  // Of its row.
};

// For each input from `first` on.
std::vector<StoredLines> lines_by_input(const Receipt& receipt, std::string_view metadata,
                                        Index first) {
  const std::vector<std::string_view> rows = whole_lines(metadata);
  const std::vector<std::string_view> summaries = whole_lines(receipt.summaries);
  const std::vector<std::string_view> failures = whole_lines(receipt.failures);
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
bool is_unchanged(InputReader& reader, Index index, const StoredLines& stored) {
  if (stored.summary.empty()) {
    const Input input = reader.read(index);
    return input.error && stored.line == failure_line(index, input.metadata, *input.error);
  }
  const Input input = reader.identify(index);
  return !input.error && input.fingerprint == parse_summary(stored.summary).input &&
         has_metadata(stored.line, index, input.metadata);
}

bool is_current(const OutputFolder& folder, Index part, InputReader& reader, int threads) {
  const std::optional<Receipt> receipt = folder.files(part).read_receipt();
  if (!receipt || receipt->checksums) return false;
  const std::optional<std::string> metadata = folder.files(part).read_metadata(*receipt);
  if (!metadata) return false;
  const Index first = folder.range(part).first;
  const std::vector<StoredLines> stored = lines_by_input(*receipt, *metadata, first);
  if (std::ssize(stored) != folder.input_count({part})) return false;
  std::atomic<bool> has_changed = false;
  parallel_for(std::ssize(stored), threads, [&](Index i) {
    if (!has_changed && !is_unchanged(reader, first + i, stored[i])) has_changed = true;
  });
  return !has_changed;
}

}  // namespace

std::set<Index> find_current_parts(ProcessGroup& world, const OutputFolder& folder,
                                   InputReader& reader, int threads) {
  const std::vector<Index> finished =
      world.is_root() ? folder.finished_parts() : std::vector<Index>();
  Dealer dealer(world, finished, folder.input_count(finished), "earlier inputs checked");
  std::string own;
  while (const std::optional<Index> part = dealer.take()) {
    if (is_current(folder, *part, reader, threads)) own += std::to_string(*part) + ' ';
    dealer.advance(folder.input_count({*part}));
  }
  dealer.finish();

  std::set<Index> current;
  for (const std::string& text : world.all_gather(own)) {
    std::istringstream numbers(text);
    current.insert(std::istream_iterator<Index>(numbers), {});
  }
  return current;
}

}  // namespace lockstep::predictor
