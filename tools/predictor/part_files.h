// The files of one part in an output folder: an array for each blob, the metadata, any masks and
// the done marker.
#pragma once

#include <filesystem>
#include <list>

#include "io/atomic_file.h"
#include "predictor/done_marker.h"

namespace lockstep::predictor {

// An output folder is complete while it has this file.
inline constexpr const char* kFailuresFile = "failures.jsonl";

// Makes an AtomicFile keep its draft in the folder `drafts`, which all hosts of a job share.
AtomicFile::Options drafted_in(const std::filesystem::path& drafts,
                               const std::filesystem::path& file);

// A part counts only while its done marker is there, so that is written last and removed first. A
// file is only ever replaced, and never written in place, so a hard link to it keeps its contents.
class PartFiles {
 public:
  // `number` is as the files' names have it, with its leading zeros.
  PartFiles(std::filesystem::path root, std::string number, const RowFormat& format)
      : root_(std::move(root)), number_(std::move(number)), format_(&format) {}

  // The folders that the files lie in.
  static std::vector<std::string> folders(const RowFormat& format);
  // Every part that has any file under `root`, finished or not.
  static std::vector<PartFiles> list(const std::filesystem::path& root, const RowFormat& format);

  const std::string& number() const { return number_; }
  const RowFormat& format() const { return *format_; }
  std::filesystem::path array(const Column& column) const { return file(column.folder, "npy"); }
  std::filesystem::path metadata() const { return file("metadata", "jsonl"); }
  std::filesystem::path marker() const { return file("receipts", "jsonl"); }
  std::filesystem::path mask(const std::string& path) const { return root_ / path; }
  // The masks of its rows, as far as its metadata names them.
  std::vector<std::filesystem::path> masks() const;
  // All of the part's files. The done marker comes first, and the metadata after what it names.
  std::vector<std::filesystem::path> all() const;

  // Returns nothing if the done marker is missing or damaged.
  std::optional<DoneMarker> read_marker() const;
  // Whether the arrays, masks and answers have the sizes and checksums that the done marker says.
  bool has_results(const DoneMarker& marker) const;
  // Returns the metadata file's text, or nothing unless all files match the done marker.
  std::optional<std::string> read_metadata(const DoneMarker& marker) const;
  // The bytes of a row in each array.
  std::vector<std::string> read_row(Index row) const;

 private:
  std::vector<std::filesystem::path> numbered_files() const;
  std::uint32_t row_checksum(const Column& column) const;
  std::filesystem::path file(const std::string& folder, const char* extension) const;

  std::filesystem::path root_;
  std::string number_;
  const RowFormat* format_;
};

// Streams a part's rows into drafts. commit() gives the files their names, the done marker last.
class PartWriter {
 public:
  PartWriter(PartFiles part, std::filesystem::path drafts);

  void append(const Rows& rows);
  void commit();

 private:
  AtomicFile& open(const std::filesystem::path& file);

  PartFiles part_;
  std::filesystem::path drafts_;
  std::list<AtomicFile> files_;  // The arrays, the metadata, and at the end the done marker.
  std::map<std::string, AtomicFile> masks_;  // They follow the metadata, which names them.
  DoneMarker marker_;
};

}  // namespace lockstep::predictor
