// The folder that a job writes: a file a part for each blob, for the metadata and for the receipt.
#pragma once

#include <list>

#include "core/portable.h"
#include "formats/lock_file.h"
#include "inference/batch/draft_file.h"
#include "inference/batch/manifest.h"

namespace lockstep::batch {

// The folder's name for a blob, which stays within the output and is not hidden.
std::string folder_for(std::string blob);
// Throws Error if two would share a folder, or one would take a name of the job's own.
void check_folders(const std::vector<Column>& columns);

class OutputFolder {
 public:
  OutputFolder(std::filesystem::path path, const Manifest& manifest)
      : path_(std::move(path)), manifest_(manifest) {}

  Index parts() const { return divide_up(manifest_.inputs, manifest_.part_size); }
  // The inputs [first, end).
  std::pair<Index, Index> range(Index part) const;

  // For rank 0: keeps other jobs away, and returns the parts that are left to do. Throws Error,
  // and changes nothing, if the folder is another job's.
  std::vector<Index> claim(const Inputs& inputs, bool retries_failures, int threads);
  // For the other ranks, after that. Throws Error unless they see the same folder.
  void join() const;
  // For rank 0, when all parts are there: lists the failures.
  Tally conclude() const;

  std::filesystem::path failures() const { return path_ / "failures.jsonl"; }

  // A part counts only once its receipt is there, which comes last.
  class PartWriter {
   public:
    PartWriter(const OutputFolder& folder, Index part);

    void append(const Rows& rows);
    void publish();

   private:
    const OutputFolder& folder_;
    Index part_;
    std::list<DraftFile> files_;  // The arrays, and then the metadata.
    Rows receipt_;                // Without those.
  };

 private:
  std::filesystem::path file(const std::string& folder, Index part, const char* extension) const;
  std::vector<std::filesystem::path> files(Index part) const;
  std::filesystem::path receipt(Index part) const { return file("receipts", part, "jsonl"); }
  std::filesystem::path manifest_file() const { return path_ / "manifest.json"; }
  std::filesystem::path drafts() const { return path_ / ".drafts"; }
  std::vector<std::string> folders() const;
  void require_unused() const;
  // Throws Error if one of its inputs has changed.
  bool is_finished(Index part, const Inputs& inputs, bool retries_failures) const;

  std::filesystem::path path_;
  const Manifest& manifest_;
  std::optional<LockFile> lock_;
};

}  // namespace lockstep::batch
