#include "predictor/row_cache.h"

#include <mutex>

#include "core/parallel.h"
#include "io/file.h"

namespace lockstep::predictor {
namespace {

std::pair<InputFingerprint, bool> cache_key(const RowCache::Entry& entry) {
  return {entry.input, entry.is_ranked};
}

}  // namespace

RowCache::RowCache(std::vector<PartFiles> parts, int threads)
    : parts_(std::move(parts)), masks_(parts_.size()) {
  std::mutex mutex;
  parallel_for(std::ssize(parts_), threads, [&](Index part) {
    const std::vector<Entry> own = entries_of(static_cast<std::int32_t>(part));
    masks_[part] = parts_[part].masks();
    const std::lock_guard lock(mutex);
    entries_.insert(entries_.end(), own.begin(), own.end());
  });
  std::ranges::sort(entries_, {}, cache_key);
}

std::vector<RowCache::Entry> RowCache::entries_of(std::int32_t part) const {
  const PartFiles& files = parts_[part];
  const std::optional<DoneMarker> marker = files.read_marker();
  if (!marker || !files.has_results(*marker)) return {};
  std::vector<Entry> entries;
  // The summaries end the file.
  Index offset = static_cast<Index>(file_size(files.marker())) - std::ssize(marker->summaries);
  for (std::int32_t row = 0; const std::string_view line : whole_lines(marker->summaries)) {
    const RowSummary summary = parse_summary(line);
    entries.push_back({summary.input, offset, static_cast<std::int32_t>(line.size()), part, row++,
                       std::ssize(summary.ranking) == files.format().ranking_length()});
    offset += std::ssize(line);
  }
  return entries;
}

const RowCache::Entry* RowCache::find(const InputFingerprint& input, bool needs_ranking) const {
  const auto found =
      std::ranges::lower_bound(entries_, std::pair{input, needs_ranking}, {}, cache_key);
  return found != entries_.end() && found->input == input ? &*found : nullptr;
}

Row RowCache::read(const Entry& entry) const {
  const PartFiles& files = parts_[entry.part];
  Row row{
      files.read_row(entry.row),
      parse_summary(read_file_part(files.marker(), {entry.summary_offset, entry.summary_bytes}))};
  if (files.format().has_masks())
    row.mask = read_file(masks_[entry.part].at(entry.row), "mask", 2 * kMostPixels);
  return row;
}

}  // namespace lockstep::predictor
