#include "predictor/migration.h"

#include "core/error.h"
#include "core/parallel.h"
#include "io/file.h"

namespace lockstep::predictor {
namespace {

// Blank unless the input has its checksum. That of a clip covers only one frame, and never fits.
Fingerprint proven_fingerprint(const EncodedDataset& dataset, Index index,
                               const std::map<Index, std::uint32_t>& checksums) {
  if (!checksums.contains(index) || index < 0 || index >= dataset.size()) return {};
  try {
    Metadata metadata;
    const EncodedSample encoded = dataset.load(index, metadata);
    const std::uint32_t checksum =
        extend_checksum(extend_checksum(0, encoded.pieces[0]), metadata.caption.value_or(""));
    return checksum == checksums.at(index) ? fingerprint_of(encoded) : Fingerprint();
  } catch (const Error&) {
    return {};
  }
}

void migrate_receipt(const PartFiles& part, const EncodedDataset& dataset,
                     const std::filesystem::path& drafts) {
  std::optional<Receipt> receipt = part.read_receipt();
  // A summary says whether its row is finite, but format 1 only counts the rows that are not.
  if (!receipt || !receipt->checksums || receipt->tally.not_finite > 0) return;
  const std::optional<std::string> metadata = part.read_metadata(*receipt);
  if (!metadata) return;
  bool has_proof = receipt->tally.rows == 0;
  for (const std::string_view line : whole_lines(*metadata)) {
    const Fingerprint input = proven_fingerprint(dataset, index_in(line), *receipt->checksums);
    has_proof |= input != Fingerprint();
    receipt->summaries += summary_line({input});
  }
  // These may be the wrong inputs, and then the checksums are still of use with the right ones.
  if (!has_proof) return;
  AtomicFile migrated(part.receipt(), drafted_in(drafts, part.receipt()));
  migrated.append(receipt->text());
  migrated.commit();
}

}  // namespace

void migrate_receipts(const OutputFolder& folder, const EncodedDataset& dataset, int threads) {
  const std::vector<PartFiles> parts = folder.stored_parts();
  parallel_for(std::ssize(parts), threads,
               [&](Index part) { migrate_receipt(parts[part], dataset, folder.drafts()); });
}

}  // namespace lockstep::predictor
