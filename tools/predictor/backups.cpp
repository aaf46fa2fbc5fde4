#include "predictor/backups.h"

#include <glog/logging.h>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "formats/npy.h"
#include "io/file.h"
#include "io/move_aside.h"

namespace lockstep::predictor {
namespace {

using Path = std::filesystem::path;

// A backup outlives the job if the output has dropped more than this share of its rows.
constexpr double kMostDroppedShare = 0.25;

// The prefix, followed by the lowest number that is free.
Path free_name(const std::string& prefix) {
  for (int number = 1;; ++number) {
    Path path = prefix + std::to_string(number);
    if (std::error_code unknown; !exists(symlink_status(path, unknown))) return path;
  }
}

void link_or_copy(const Path& from, const Path& to, const Path& drafts) {
  const BlockingScope wait(WaitReason::File, from.native());
  create_directories(to.parent_path());
  std::error_code cannot_link;
  create_hard_link(from, to, cannot_link);
  if (!cannot_link) return;
  AtomicFile copy(to, drafted_in(drafts, to));
  read_pieces(from, "output file", [&](std::string_view piece) { copy.append(piece); });
  copy.commit();
}

Index line_count(const Path& file, std::string_view role) {
  Index lines = 0;
  read_pieces(file, role,
              [&](std::string_view piece) { lines += std::ranges::count(piece, '\n'); });
  return lines;
}

// Counts a part's rows without its done marker.
Index stored_rows(const PartFiles& part) {
  try {
    if (part.format().has_answers()) return line_count(part.metadata(), "metadata");
    return NpyReader(part.array(part.format().scores())).shape()[0];
  } catch (const Error&) {
    return 0;
  }
}

// Returns a fingerprint for each row of the folder, which is blank if no done marker has it. A part
// without a done marker counts only in a complete folder, since elsewhere a kill has cut it off.
std::vector<InputFingerprint> row_fingerprints(const Path& folder, const RowFormat& format) {
  const bool is_complete = exists(folder / kFailuresFile);
  std::vector<InputFingerprint> fingerprints;
  for (const PartFiles& part : PartFiles::list(folder, format)) {
    const std::optional<DoneMarker> marker = part.read_marker();
    if (!marker && !is_complete) continue;
    if (!marker || marker->checksums) {
      fingerprints.resize(fingerprints.size() + stored_rows(part));
      continue;
    }
    for (const std::string_view line : whole_lines(marker->summaries))
      fingerprints.push_back(parse_summary(line).input);
  }
  return fingerprints;
}

Index failures_in(const Path& folder, const RowFormat& format) {
  if (exists(folder / kFailuresFile)) return line_count(folder / kFailuresFile, "list of failures");
  Index failed = 0;
  for (const PartFiles& part : PartFiles::list(folder, format))
    failed += part.read_marker().value_or(DoneMarker()).stats.failed;
  return failed;
}

}  // namespace

std::vector<Path> Backups::list() const {
  std::vector<Path> backups;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(path(), missing)) {
    if (entry.is_directory()) backups.push_back(entry);
  }
  std::ranges::sort(backups);
  return backups;
}

std::vector<PartFiles> Backups::parts() const {
  std::vector<PartFiles> parts;
  for (const Path& backup : list())
    std::ranges::move(PartFiles::list(backup, format_), std::back_inserter(parts));
  return parts;
}

void Backups::add(const std::vector<Path>& files) const {
  const Path draft = drafts_ / "backup";
  for (const Path& file : files) {
    if (exists(file)) link_or_copy(file, draft / file.lexically_relative(output_), drafts_);
  }
  move_file(draft, free_name(path() / ""));
}

// The backup stays where it is if the output folder is a mount point, or its parent cannot be
// written.
Path Backups::move_beside_output(const Path& backup) const {
  const Path beside = free_name(canonical(output_).string() + ".backup_");
  const std::error_code cannot_move = rename_and_sync(backup, beside);
  return cannot_move ? backup : beside;
}

void Backups::release(Index failed) const {
  const std::vector<Path> backups = list();
  std::vector<InputFingerprint> current;
  if (!backups.empty()) current = row_fingerprints(output_, format_);
  std::ranges::sort(current);
  for (const Path& backup : backups) {
    const std::vector<InputFingerprint> rows = row_fingerprints(backup, format_);
    const Index dropped = std::ranges::count_if(rows, [&](const InputFingerprint& row) {
      return !std::ranges::binary_search(current, row);
    });
    const std::string summary = fmt::format("{} of {} could not be matched to an input", dropped,
                                            counted(std::ssize(rows), "earlier row"));
    if (static_cast<double>(dropped) > kMostDroppedShare * static_cast<double>(rows.size())) {
      const Path kept = move_beside_output(backup);
      LOG(INFO) << summary << ", so the folder as it was is kept in " << kept.string();
      continue;
    }
    if (dropped > 0 && failed > failures_in(backup, format_)) {
      LOG(INFO) << summary << ". Since inputs have become unreadable, they stay in "
                << backup.string();
      continue;
    }
    LOG_IF(INFO, dropped > 0) << summary;
    // A backup that a kill left half removed would seem to have lost its done markers.
    move_file(backup, drafts_ / "backup");
    remove_all(drafts_ / "backup");
  }
  std::error_code is_in_use;
  remove(path(), is_in_use);
}

}  // namespace lockstep::predictor
