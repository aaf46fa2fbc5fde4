#include "predictor/part_files.h"

#include <unistd.h>

#include <set>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "distributed/process_group.h"
#include "formats/npy.h"
#include "io/file.h"

namespace lockstep::predictor {
namespace {

using Path = std::filesystem::path;

constexpr Index kAnySize = std::numeric_limits<Index>::max();

bool has_size(const Path& path, Index bytes) {
  std::error_code missing;
  return static_cast<Index>(file_size(path, missing)) == bytes;
}

std::uint32_t mask_checksum(const Path& name, std::string_view png) {
  return extend_checksum(extend_checksum(0, name.native()), png);
}

}  // namespace

AtomicFile::Options drafted_in(const Path& drafts, const Path& file) {
  return {
      .draft = drafts / fmt::format("{}.{}.{}", file.filename().string(), host_name(), getpid()),
      .remedy = "Make room there, and run the same command again."};
}

std::vector<std::string> PartFiles::folders(const RowFormat& format) {
  std::vector<std::string> names{"metadata", "receipts"};
  for (const Column& column : format.columns()) names.push_back(column.folder);
  return names;
}

std::vector<PartFiles> PartFiles::list(const Path& root, const RowFormat& format) {
  std::set<std::string> numbers;
  for (const std::string& folder : folders(format)) {
    std::error_code missing;
    for (const Path& file : std::filesystem::directory_iterator(root / folder, missing)) {
      const BlockingScope wait(WaitReason::File, file.native());
      const std::string stem = file.stem();
      const std::string number = stem.substr(stem.find_last_not_of("0123456789") + 1);
      if (!number.empty() &&
          std::ranges::count(PartFiles(root, number, format).numbered_files(), file) > 0)
        numbers.insert(number);
    }
  }
  std::vector<PartFiles> parts;
  for (const std::string& number : numbers) parts.emplace_back(root, number, format);
  return parts;
}

Path PartFiles::file(const std::string& folder, const char* extension) const {
  return root_ / folder / fmt::format("{}_{}.{}", folder, number_, extension);
}

std::vector<Path> PartFiles::masks() const {
  std::vector<Path> paths;
  if (!format_->has_masks() || !exists(metadata())) return paths;
  const std::string text = read_file(metadata(), "metadata", kAnySize);
  for (const std::string_view line : whole_lines(text)) {
    if (const std::string path = mask_path_in(line); !path.empty()) paths.push_back(mask(path));
  }
  return paths;
}

std::vector<Path> PartFiles::all() const {
  std::vector<Path> paths = numbered_files();
  const std::vector<Path> named = masks();
  paths.insert(paths.begin() + 1, named.begin(), named.end());
  return paths;
}

std::vector<Path> PartFiles::numbered_files() const {
  std::vector<Path> paths{marker(), metadata()};
  for (const Column& column : format_->columns()) paths.push_back(array(column));
  return paths;
}

std::optional<DoneMarker> PartFiles::read_marker() const {
  if (!exists(marker())) return std::nullopt;
  return DoneMarker::parse(read_file(marker(), "receipt", kAnySize));
}

std::uint32_t PartFiles::row_checksum(const Column& column) const {
  std::size_t header = npy_header(format_->type(), 0, column.shape).size();
  std::uint32_t checksum = 0;
  read_pieces(array(column), "array", [&](std::string_view piece) {
    const std::size_t skipped = std::min(header, piece.size());
    header -= skipped;
    checksum = extend_checksum(checksum, piece.substr(skipped));
  });
  return checksum;
}

bool PartFiles::has_results(const DoneMarker& marker) const {
  if (marker.file_sizes.size() != format_->columns().size() + 1) return false;
  for (auto size = marker.file_sizes.begin(); const Column& column : format_->columns()) {
    if (!has_size(array(column), *size++)) return false;
  }
  for (std::size_t i = 0; i < std::min(marker.row_checksums.size(), format_->columns().size());
       ++i) {
    if (row_checksum(format_->columns()[i]) != marker.row_checksums[i]) return false;
  }
  if (format_->has_answers())
    return marker.row_checksums == std::vector{extend_checksum(0, marker.summaries)};
  if (!format_->has_masks()) return true;
  std::uint32_t sum = 0;
  for (const Path& mask : masks()) {
    if (!exists(mask)) return false;
    sum += mask_checksum(mask.filename(), read_file(mask, "mask", kAnySize));
  }
  return !marker.row_checksums.empty() && marker.row_checksums.back() == sum;
}

std::optional<std::string> PartFiles::read_metadata(const DoneMarker& marker) const {
  if (!has_results(marker) || !has_size(metadata(), marker.file_sizes.back())) return std::nullopt;
  std::string text = read_file(metadata(), "metadata", kAnySize);
  if (std::ranges::count(text, '\n') != marker.stats.rows) return std::nullopt;
  return text;
}

std::vector<std::string> PartFiles::read_row(Index row) const {
  std::vector<std::string> arrays;
  for (const Column& column : format_->columns()) {
    const Index start = std::ssize(npy_header(format_->type(), 0, column.shape));
    const Index bytes = format_->row_bytes(column);
    arrays.push_back(read_file_part(array(column), {start + row * bytes, bytes}));
  }
  return arrays;
}

PartWriter::PartWriter(PartFiles part, Path drafts)
    : part_(std::move(part)), drafts_(std::move(drafts)) {
  const RowFormat& format = part_.format();
  for (const Column& column : format.columns())
    open(part_.array(column)).append(npy_header(format.type(), 0, column.shape));
  open(part_.metadata());
  marker_.row_checksums.resize(format.columns().size() + (format.has_masks() ? 1 : 0));
}

AtomicFile& PartWriter::open(const Path& file) {
  return files_.emplace_back(file, drafted_in(drafts_, file));
}

void PartWriter::append(const Rows& rows) {
  for (auto array = files_.begin(); const std::string& bytes : rows.arrays) array++->append(bytes);
  for (std::size_t i = 0; i < rows.arrays.size(); ++i)
    marker_.row_checksums[i] = extend_checksum(marker_.row_checksums[i], rows.arrays[i]);
  files_.back().append(rows.metadata);
  for (const auto& [path, png] : rows.masks) {
    const std::string draft = fmt::format("mask_{}_{}", part_.number(), masks_.size());
    AtomicFile& file =
        masks_.try_emplace(path, part_.mask(path), drafted_in(drafts_, draft)).first->second;
    file.append(png);
    file.close();
    marker_.row_checksums.back() += mask_checksum(Path(path).filename(), png);
  }
  marker_.stats += rows.stats;
  marker_.failures += rows.failures;
  for (const RowSummary& summary : rows.summaries) marker_.summaries += summary_line(summary);
}

void PartWriter::commit() {
  const RowFormat& format = part_.format();
  for (auto array = files_.begin(); const Column& column : format.columns())
    array++->overwrite_start(npy_header(format.type(), marker_.stats.rows, column.shape));
  for (const AtomicFile& file : files_) marker_.file_sizes.push_back(file.size());
  if (format.has_answers()) marker_.row_checksums = {extend_checksum(0, marker_.summaries)};
  open(part_.marker()).append(marker_.text());
  for (AtomicFile& file : files_) file.close();
  for (auto file = files_.begin(); file != std::prev(files_.end()); ++file) file->commit();
  for (auto& [path, file] : masks_) {
    prepare_to_write(part_.mask(path));
    file.commit();
  }
  files_.back().commit();
}

}  // namespace lockstep::predictor
