#include "formats/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <unordered_map>

#include "core/error.h"
#include "core/handle.h"
#include "core/portable.h"
#include "core/progress_tracker.h"
#include "core/text.h"

namespace lockstep::inline formats {
namespace {

constexpr Index kTarBlock = 512;
constexpr Index kStreamingBlock = 1 << 16;

class ArchiveReader {
 public:
  // The file is read `block` bytes at a time.
  ArchiveReader(const std::string& path, int (*support_format)(archive*), Index block)
      : path_(path), archive_(archive_read_new()) {
    // These are built into the library, whereas other filters would start programs.
    for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
                               archive_read_support_filter_xz, archive_read_support_filter_zstd,
                               archive_read_support_filter_lz4, support_format})
      support(archive_.get());
    const BlockingScope wait(WaitReason::File, path_);
    check(archive_read_open_filename(archive_.get(), path.c_str(), block));
  }

  bool is_compressed() const { return archive_filter_count(archive_.get()) > 1; }
  bool is_gzip() const { return archive_filter_code(archive_.get(), 0) == ARCHIVE_FILTER_GZIP; }
  // Counts decompressed bytes.
  Index position() const { return archive_filter_bytes(archive_.get(), 0); }

  // Returns null after the last entry.
  archive_entry* next_entry() {
    const BlockingScope wait(WaitReason::File, path_);
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    check(status);
    return status == ARCHIVE_EOF ? nullptr : entry;
  }

  // Returns the entry's next bytes, which are none at its end.
  std::string read(Index most) {
    const BlockingScope wait(WaitReason::File, path_);
    std::string bytes(most, '\0');
    const Index count = archive_read_data(archive_.get(), bytes.data(), bytes.size());
    if (count < 0) check(ARCHIVE_FATAL);
    bytes.resize(count);
    return bytes;
  }

  [[noreturn]] void fail_as_damaged(std::string_view reason) const {
    fail("cannot read the archive {}: {}. It must be a whole tar file.", path_, reason);
  }

 private:
  // A warning means a name that the locale cannot spell, which is then given as it is stored.
  void check(int status) const {
    if (status == ARCHIVE_OK || status == ARCHIVE_WARN || status == ARCHIVE_EOF) return;
    const char* const reason = archive_error_string(archive_.get());
    fail_as_damaged(reason != nullptr ? reason : "it is cut short");
  }

  const std::string& path_;
  Handle<archive*, archive_read_free> archive_;
};

// libarchive does not verify gzip's checksum, and zlib does.
void decompress_gzip(const std::string& path, const PieceSink& take) {
  const Handle<gzFile, gzclose> file(gzopen(path.c_str(), "rb"));
  if (!file) fail("cannot read the archive {}: {}.", path, std::strerror(errno));
  std::string piece(kStreamingBlock, '\0');
  for (int count = 0; (count = gzread(file.get(), piece.data(), kStreamingBlock)) > 0;)
    take(std::string_view(piece).substr(0, count));
  int status = Z_OK;
  const char* const reason = gzerror(file.get(), &status);
  if (status != Z_OK) fail("cannot read the archive {}. Fetch it again.", reason);
}

}  // namespace

bool has_tar_extension(const std::string& path) {
  constexpr std::array kEndings{".tar",    ".tar.gz", ".tgz",     ".tar.bz2", ".tbz2",
                                ".tar.xz", ".txz",    ".tar.zst", ".tar.lz4"};
  return std::ranges::any_of(
      kEndings, [name = lower_case(path)](const char* ending) { return name.ends_with(ending); });
}

bool is_compressed_tar(const std::string& path) {
  return ArchiveReader(path, archive_read_support_format_tar, kTarBlock).is_compressed();
}

std::vector<TarMember> list_tar(const std::string& path) {
  constexpr Index kTellingBytes = 32;
  ArchiveReader reader(path, archive_read_support_format_tar,
                       is_compressed_tar(path) ? kStreamingBlock : kTarBlock);
  std::vector<TarMember> members;
  std::unordered_map<std::string, std::size_t> by_name;
  Index end = 0;
  while (archive_entry* const entry = reader.next_entry()) {
    const char* const name = archive_entry_pathname(entry);
    if (name == nullptr) continue;
    const char* const original = archive_entry_hardlink(entry);
    if (archive_entry_filetype(entry) == AE_IFLNK ||
        (original != nullptr && !by_name.contains(original)))
      fail("{} holds a link in place of {}. Make it with `tar --dereference`.", path, name);
    if (original != nullptr) {
      members.emplace_back(members[by_name.at(original)]).name = name;
    } else if (archive_entry_filetype(entry) == AE_IFREG) {
      const FilePart part{reader.position(), archive_entry_size(entry)};
      if (part.bytes < 0 || __builtin_add_overflow(part.offset, part.bytes, &end))
        reader.fail_as_damaged("a member's size is absurd");
      by_name[name] = members.size();
      members.push_back({name, part, reader.read(kTellingBytes)});
    }
  }
  // A whole archive ends with blocks of zeros.
  const Index size = reader.is_compressed() ? reader.position()
                                            : static_cast<Index>(std::filesystem::file_size(path));
  if (end > size || size < round_up(end, kTarBlock) + kTarBlock)
    reader.fail_as_damaged("it is cut short");
  return members;
}

void decompress_tar(const std::string& path, const PieceSink& take) {
  ArchiveReader reader(path, archive_read_support_format_raw, kStreamingBlock);
  if (reader.is_gzip()) return decompress_gzip(path, take);
  reader.next_entry();
  for (std::string piece; !(piece = reader.read(kStreamingBlock)).empty();) take(piece);
}

}  // namespace lockstep::inline formats
