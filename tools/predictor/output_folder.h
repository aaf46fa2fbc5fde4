// The folder that a job writes: a file a part for each blob, for the metadata and for the done
// marker.
#pragma once

#include <set>

#include "core/portable.h"
#include "io/lock_file.h"
#include "predictor/backups.h"
#include "predictor/manifest.h"

namespace lockstep::predictor {

// The folder's name for a blob, which stays within the output and is not hidden.
std::string folder_for(std::string blob);
// Throws Error if two blobs would share a folder, or one would take a name that the job itself
// uses.
void check_folders(const std::vector<Column>& columns);

// All rows in the folder and in its backups come from the manifest's net, weights and settings. The
// list of failures marks a complete job, so it is removed before any part is, and written after all
// are. Stale parts are all removed before any new one is written, so the two kinds never mix.
class OutputFolder {
 public:
  OutputFolder(std::filesystem::path path, const Manifest& manifest)
      : path_(std::move(path)), manifest_(manifest), backups_(path_, drafts(), manifest.format) {}

  const std::filesystem::path& path() const { return path_; }
  const RowFormat& format() const { return manifest_.format; }
  Index parts() const { return divide_up(manifest_.inputs, manifest_.part_size); }
  Index part_of(Index input) const { return input / manifest_.part_size; }
  // The part's inputs, as [first, end).
  std::pair<Index, Index> range(Index part) const;
  Index input_count(const std::vector<Index>& parts) const;
  PartFiles files(Index part) const;

  // For rank 0: keeps other jobs away, and returns the format that the folder has. Throws Error,
  // and changes nothing, if the folder is another job's.
  int claim();
  // For the other ranks, after claim(). Throws Error unless they see the same folder.
  void join() const;
  // For rank 0: backs up and removes all parts but these, and returns the parts that are left to
  // do.
  std::vector<Index> keep_only(const std::set<Index>& current) const;
  // For rank 0, when all parts are there: lists the failures, and releases the backups.
  Stats finish() const;

  // This job's parts that have a done marker. They may have been computed from other inputs.
  std::vector<Index> finished_parts() const;
  // All parts in the folder, including those of an earlier job that had another number of parts.
  std::vector<PartFiles> stored_parts() const;
  const Backups& backups() const { return backups_; }
  std::filesystem::path failures() const { return path_ / kFailuresFile; }
  std::filesystem::path drafts() const { return path_ / ".drafts"; }

 private:
  std::filesystem::path manifest_file() const { return path_ / "manifest.json"; }
  // The subfolders that hold parts.
  std::vector<std::filesystem::path> folders() const;
  void require_unused() const;
  void back_up(const std::vector<PartFiles>& parts) const;

  std::filesystem::path path_;
  const Manifest& manifest_;
  Backups backups_;
  std::optional<LockFile> lock_;
};

}  // namespace lockstep::predictor
