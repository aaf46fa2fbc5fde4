#include "predictor/migration.h"

#include "core/error.h"
#include "core/parallel.h"
#include "io/file.h"

namespace lockstep::predictor {
namespace {

// Returns the input's fingerprint if it still has its stored checksum, and otherwise a blank one. A
// clip's checksum covers only one frame, so it never matches.
InputFingerprint proven_fingerprint(const EncodedDataset& dataset, Index index,
                                    const std::map<Index, std::uint32_t>& checksums) {
  if (!checksums.contains(index) || index < 0 || index >= dataset.size()) return {};
  try {
    Metadata metadata;
    const EncodedSample encoded = dataset.load(index, metadata);
    const std::uint32_t checksum =
        extend_checksum(extend_checksum(0, encoded.pieces[0]), metadata.caption.value_or(""));
    return checksum == checksums.at(index) ? fingerprint_of(encoded) : InputFingerprint();
  } catch (const Error&) {
    return {};
  }
}

void migrate_marker(const PartFiles& part, const EncodedDataset& dataset,
                    const std::filesystem::path& drafts) {
  std::optional<DoneMarker> marker = part.read_marker();
  // A summary says whether its row is finite, but format 1 only counts the rows that are not.
  if (!marker || !marker->checksums || marker->stats.not_finite > 0) return;
  const std::optional<std::string> metadata = part.read_metadata(*marker);
  if (!metadata) return;
  bool has_proof = marker->stats.rows == 0;
  for (const std::string_view line : whole_lines(*metadata)) {
    const InputFingerprint input = proven_fingerprint(dataset, index_in(line), *marker->checksums);
    has_proof |= input != InputFingerprint();
    marker->summaries += summary_line({input});
  }
  // No input matches, so --input may be wrong. The old checksums stay for a run with the right one.
  if (!has_proof) return;
  AtomicFile migrated(part.marker(), drafted_in(drafts, part.marker()));
  migrated.append(marker->text());
  migrated.commit();
}

}  // namespace

void migrate_markers(const OutputFolder& folder, const EncodedDataset& dataset, int threads) {
  const std::vector<PartFiles> parts = folder.stored_parts();
  parallel_for(std::ssize(parts), threads,
               [&](Index part) { migrate_marker(parts[part], dataset, folder.drafts()); });
}

}  // namespace lockstep::predictor
