#include "inference/batch/output_folder.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "comm/communicator.h"
#include "core/error.h"
#include "core/parallel.h"
#include "core/vitals.h"
#include "formats/file.h"
#include "formats/npy.h"

namespace lockstep::batch {
namespace {

using Path = std::filesystem::path;

constexpr std::array kOwnNames{"metadata", "receipts", "manifest.json", "failures.jsonl"};

bool is_empty_folder(const Path& path) { return is_directory(path) && is_empty(path); }
bool is_unused(const Path& path) { return !exists(path) || is_empty_folder(path); }

// A line of totals, and then one for each failure.
struct Receipt {
  std::string text() const {
    const nlohmann::ordered_json totals{{"rows", tally.rows},
                                        {"failed", tally.failed},
                                        {"labelled", tally.labelled},
                                        {"best_is_right", tally.best_is_right},
                                        {"near_is_right", tally.near_is_right},
                                        {"stray_labels", tally.stray_labels},
                                        {"not_finite", tally.not_finite},
                                        {"file_sizes", file_sizes},
                                        {"checksums", checksums}};
    return totals.dump() + '\n' + failures;
  }

  Tally tally;
  std::vector<Index> file_sizes;
  std::map<Index, std::uint32_t> checksums;
  std::string failures;
};

// Nothing if it is missing or damaged.
std::optional<Receipt> read_receipt(const Path& path) {
  if (!std::filesystem::exists(path)) return std::nullopt;
  const std::string text = read_file(path, "receipt", std::numeric_limits<Index>::max());
  const std::size_t rest = text.find('\n') + 1;
  try {
    const auto totals = nlohmann::json::parse(text.substr(0, rest));
    Receipt receipt{{totals.at("rows"), totals.at("failed"), totals.at("labelled"),
                     totals.at("best_is_right"), totals.at("near_is_right"),
                     totals.value("stray_labels", Index{0}), totals.value("not_finite", Index{0})}};
    totals.at("file_sizes").get_to(receipt.file_sizes);
    totals.at("checksums").get_to(receipt.checksums);
    receipt.failures = text.substr(rest);
    if (std::ranges::count(receipt.failures, '\n') != receipt.tally.failed) return std::nullopt;
    return receipt;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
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
    if (other == column && std::ranges::count(kOwnNames, column->folder) == 0) continue;
    fail("the folder \"{}\" cannot hold both \"{}\" and {}. Name another: --blobs {}=FOLDER.",
         column->folder, column->blob,
         other == column ? "the job's own files" : '"' + other->blob + '"', column->blob);
  }
}

std::pair<Index, Index> OutputFolder::range(Index part) const {
  const Index first = part * manifest_.part_size;
  return {first, first + std::min(manifest_.part_size, manifest_.inputs - first)};
}

Path OutputFolder::file(const std::string& folder, Index part, const char* extension) const {
  const std::size_t digits = std::to_string(parts()).size();
  return path_ / folder / fmt::format("{}_{:0{}}.{}", folder, part, digits, extension);
}

std::vector<Path> OutputFolder::files(Index part) const {
  std::vector<Path> paths;
  for (const Column& column : manifest_.format.columns())
    paths.push_back(file(column.folder, part, "npy"));
  paths.push_back(file("metadata", part, "jsonl"));
  return paths;
}

std::vector<std::string> OutputFolder::folders() const {
  std::vector<std::string> names{"metadata", "receipts"};
  for (const Column& column : manifest_.format.columns()) names.push_back(column.folder);
  return names;
}

void OutputFolder::require_unused() const {
  std::vector<std::string> names = folders();
  names.push_back(failures().filename());
  for (const std::string& name : names) {
    const Path taken = path_ / name;
    if (is_unused(taken)) continue;
    fail("{} is there, but no manifest.json tells what it was made from. Choose another --output.",
         taken.string());
  }
}

bool OutputFolder::is_finished(Index part, const Inputs& inputs, bool retries_failures) const {
  const std::optional<Receipt> stored = read_receipt(receipt(part));
  if (!stored) return false;
  for (const auto& [index, checksum] : stored->checksums) {
    if (index < 0 || index >= inputs.size()) return false;
    if (at(inputs.place(index), [&, own = index] { return inputs.checksum(own); }) == checksum)
      continue;
    fail("{} was made with other inputs: {} has changed. Choose another --output.", path_.string(),
         inputs.place(index));
  }
  const auto size_of_file = [](const Path& path) {
    std::error_code missing;
    return static_cast<Index>(file_size(path, missing));
  };
  return std::ranges::equal(files(part), stored->file_sizes, {}, size_of_file) &&
         !(retries_failures && stored->tally.failed > 0);
}

std::vector<Index> OutputFolder::claim(const Inputs& inputs, bool retries_failures, int threads) {
  prepare_to_write(manifest_file());
  try {
    lock_.emplace(path_ / ".lock", fmt::format("process {} on {}", getpid(), host_name()));
  } catch (const Error& error) {
    fail("{} Wait for that job, or choose another --output.", error.what());
  }
  std::vector<char> finished(parts());
  // A job that failed before its first part leaves nothing to keep.
  const bool is_blank = is_empty_folder(path_ / "receipts") &&
                        std::ranges::all_of(folders(), [&](const std::string& name) {
                          return is_unused(path_ / name);
                        });
  if (exists(manifest_file()) && !is_blank) {
    manifest_.require_in(manifest_file());
    parallel_for(parts(), threads,
                 [&](Index part) { finished[part] = is_finished(part, inputs, retries_failures); });
  } else {
    if (!exists(manifest_file())) require_unused();
    write_file(manifest_file(), manifest_.text());
  }

  std::vector<Index> left;
  try {
    remove_all(drafts());
    create_directory(drafts());
    for (const std::string& name : folders()) create_directory(path_ / name);
    for (Index part = 0; part < parts(); ++part) {
      if (finished[part] != 0) continue;
      const Wait wait(Awaited::File, path_.native());
      left.push_back(part);
      remove(receipt(part));
    }
    if (!left.empty()) remove(failures());
  } catch (const std::filesystem::filesystem_error& error) {
    fail("cannot write {}: {}. Make room there, or choose another --output.",
         error.path1().string(), error.code().message());
  }
  return left;
}

void OutputFolder::join() const {
  if (exists(manifest_file()) && exists(drafts())) return manifest_.require_in(manifest_file());
  fail("{} is not the folder that rank 0 has. Put --output on a disk that all hosts share.",
       absolute(path_).string());
}

Tally OutputFolder::conclude() const {
  // Opening a folder makes NFS forget which files were not in it.
  const std::filesystem::directory_iterator refreshed(receipt(0).parent_path());
  Tally total;
  DraftFile list(failures(), drafts());
  for (Index part = 0; part < parts(); ++part) {
    const std::optional<Receipt> stored = read_receipt(receipt(part));
    if (!stored) {
      fail(
          "{} is missing or damaged. Check that all hosts share the folder, and run the job again.",
          receipt(part).string());
    }
    total += stored->tally;
    list.append(stored->failures);
  }
  list.publish();
  std::error_code is_in_use;
  remove(drafts(), is_in_use);
  return total;
}

OutputFolder::PartWriter::PartWriter(const OutputFolder& folder, Index part)
    : folder_(folder), part_(part) {
  const RowFormat& format = folder.manifest_.format;
  for (const Path& path : folder.files(part)) files_.emplace_back(path, folder.drafts());
  for (auto array = files_.begin(); const Column& column : format.columns())
    array++->append(npy_header(format.type(), 0, column.shape));
}

void OutputFolder::PartWriter::append(const Rows& rows) {
  for (auto array = files_.begin(); const std::string& bytes : rows.arrays) array++->append(bytes);
  files_.back().append(rows.metadata);
  receipt_.tally += rows.tally;
  receipt_.failures += rows.failures;
  receipt_.checksums.insert(rows.checksums.begin(), rows.checksums.end());
}

void OutputFolder::PartWriter::publish() {
  const RowFormat& format = folder_.manifest_.format;
  Receipt receipt{receipt_.tally, {}, receipt_.checksums, receipt_.failures};
  for (auto array = files_.begin(); const Column& column : format.columns()) {
    receipt.file_sizes.push_back(
        array++->close(npy_header(format.type(), receipt.tally.rows, column.shape)));
  }
  receipt.file_sizes.push_back(files_.back().close());
  DraftFile last(folder_.receipt(part_), folder_.drafts());
  last.append(receipt.text());
  last.close();
  for (DraftFile& file : files_) file.publish();
  last.publish();
}

}  // namespace lockstep::batch
