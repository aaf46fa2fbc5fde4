#include "predictor/output_folder.h"

#include <unistd.h>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "distributed/process_group.h"
#include "io/file.h"

namespace lockstep::predictor {
namespace {

using Path = std::filesystem::path;

constexpr std::array kReservedNames{"metadata", "receipts", "manifest.json", kFailuresFile};

bool is_unused(const Path& path) { return !exists(path) || (is_directory(path) && is_empty(path)); }

// A job that is killed while it writes the manifest leaves its draft behind.
void remove_manifest_drafts(const Path& folder) {
  for (const Path& file : std::filesystem::directory_iterator(folder)) {
    if (file.extension() == ".partial" && file.stem().stem() == "manifest.json") remove(file);
  }
}

void with_write_errors(const std::function<void()>& change_files) {
  try {
    change_files();
  } catch (const std::filesystem::filesystem_error& error) {
    fail("cannot write {}: {}. Make room there, or choose another --output.",
         error.path1().string(), error.code().message());
  }
}

}  // namespace

std::string folder_for(std::string blob) {
  std::ranges::replace_if(
      blob, [](unsigned char c) { return c == '/' || c < ' '; }, '_');
  if (blob.starts_with('.')) blob[0] = '_';
  return blob.empty() ? "_" : blob;
}

void check_folders(const std::vector<Column>& columns) {
  for (auto column = columns.begin(); column != columns.end(); ++column) {
    const auto other = std::ranges::find(columns, column->folder, &Column::folder);
    if (other == column && std::ranges::count(kReservedNames, column->folder) == 0) continue;
    fail("the folder \"{}\" cannot hold both \"{}\" and {}. Name another: --blobs {}=FOLDER.",
         column->folder, column->blob,
         other == column ? "the job's own files" : '"' + other->blob + '"', column->blob);
  }
}

std::pair<Index, Index> OutputFolder::range(Index part) const {
  const Index first = part * manifest_.part_size;
  return {first, first + std::min(manifest_.part_size, manifest_.inputs - first)};
}

Index OutputFolder::input_count(const std::vector<Index>& parts) const {
  Index count = 0;
  for (const Index part : parts) count += range(part).second - range(part).first;
  return count;
}

PartFiles OutputFolder::files(Index part) const {
  return {path_, fmt::format("{:0{}}", part, std::to_string(parts()).size()), manifest_.format};
}

// A file whose number belongs to neither this job nor the last one, and that has no done marker, is
// the user's own, and is left alone.
std::vector<PartFiles> OutputFolder::stored_parts() const {
  const auto is_among = [](const std::string& number, Index count) {
    const std::string end = std::to_string(count);
    return number.size() == end.size() && number < end;
  };
  const Index earlier = stored_part_count(manifest_file());
  std::vector<PartFiles> stored = PartFiles::list(path_, manifest_.format);
  std::erase_if(stored, [&](const PartFiles& part) {
    return !is_among(part.number(), parts()) && !is_among(part.number(), earlier) &&
           !exists(part.marker());
  });
  return stored;
}

std::vector<Index> OutputFolder::finished_parts() const {
  std::vector<Index> finished;
  for (Index part = 0; part < parts(); ++part) {
    const BlockingScope wait(WaitReason::File, path_.native());
    if (exists(files(part).marker())) finished.push_back(part);
  }
  return finished;
}

std::vector<Path> OutputFolder::folders() const {
  std::vector<Path> paths{backups_.path()};
  for (const std::string& name : PartFiles::folders(manifest_.format))
    paths.push_back(path_ / name);
  if (manifest_.format.has_masks()) paths.push_back(path_ / kMaskFolder);
  return paths;
}

void OutputFolder::require_unused() const {
  std::vector<Path> paths = folders();
  paths.push_back(failures());
  const auto taken = std::ranges::find_if_not(paths, is_unused);
  if (taken == paths.end()) return;
  fail("{} is there, but no manifest.json tells what it was made from. Choose another --output.",
       taken->string());
}

int OutputFolder::claim() {
  prepare_to_write(manifest_file());
  try {
    lock_.emplace(path_ / ".lock", fmt::format("process {} on {}", getpid(), host_name()));
  } catch (const Error& error) {
    fail("{} Wait for that job, or choose another --output.", error.what());
  }
  // A job that failed before its first part leaves nothing to keep.
  const bool is_blank = exists(path_ / "receipts") && std::ranges::all_of(folders(), is_unused);
  if (!exists(manifest_file())) require_unused();
  if (!exists(manifest_file()) || is_blank) write_file(manifest_file(), manifest_.text());
  const int format = manifest_.require_in(manifest_file());
  with_write_errors([&] {
    remove_manifest_drafts(path_);
    remove_all(drafts());
    create_directory(drafts());
    for (const std::string& name : PartFiles::folders(manifest_.format))
      create_directory(path_ / name);
  });
  return format;
}

void OutputFolder::back_up(const std::vector<PartFiles>& parts) const {
  std::vector<Path> paths{manifest_file(), failures()};
  for (const PartFiles& part : parts) std::ranges::move(part.all(), std::back_inserter(paths));
  backups_.add(paths);
}

std::vector<Index> OutputFolder::keep_only(const std::set<Index>& current) const {
  std::vector<Index> left;
  std::set<std::string> kept;
  for (Index part = 0; part < parts(); ++part) {
    if (current.contains(part)) {
      kept.insert(files(part).number());
    } else {
      left.push_back(part);
    }
  }
  std::vector<PartFiles> stale = stored_parts();
  std::erase_if(stale, [&](const PartFiles& part) { return kept.contains(part.number()); });

  with_write_errors([&] {
    if (!stale.empty()) back_up(stored_parts());
    if (!stale.empty() || !left.empty()) remove(failures());
    for (const PartFiles& part : stale) {
      const BlockingScope wait(WaitReason::File, path_.native());
      for (const Path& file : part.all()) remove(file);
    }
  });
  write_file(manifest_file(), manifest_.text());
  return left;
}

void OutputFolder::join() const {
  if (!exists(manifest_file()) || !exists(drafts())) {
    fail("{} is not the folder that rank 0 has. Put --output on a disk that all hosts share.",
         absolute(path_).string());
  }
  manifest_.require_in(manifest_file());
}

Stats OutputFolder::finish() const {
  // Opening a folder makes NFS forget which files were not in it.
  const std::filesystem::directory_iterator refreshed(path_ / "receipts");
  Stats total;
  AtomicFile list(failures(), drafted_in(drafts(), failures()));
  for (Index part = 0; part < parts(); ++part) {
    const std::optional<DoneMarker> stored = files(part).read_marker();
    if (!stored) {
      fail(
          "{} is missing or damaged. Check that all hosts share the folder, and run the job again.",
          files(part).marker().string());
    }
    total += stored->stats;
    list.append(stored->failures);
  }
  list.commit();
  with_write_errors([&] { backups_.release(total.failed); });
  std::error_code is_in_use;
  remove(drafts(), is_in_use);
  return total;
}

}  // namespace lockstep::predictor
