#include "formats/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include <unordered_map>

#include "core/error.h"
#include "core/handle.h"
#include "core/portable.h"

namespace lockstep::inline formats {

std::vector<TarMember> list_tar(const std::string& path) {
  const Handle<archive*, archive_read_free> reader(archive_read_new());
  archive_read_support_format_tar(reader.get());
  constexpr std::size_t kBlock = 512;
  int status = archive_read_open_filename(reader.get(), path.c_str(), kBlock);
  std::vector<TarMember> members;
  std::unordered_map<std::string, FilePart> parts;
  archive_entry* entry = nullptr;
  Index end = 0;
  // A warning means a name that the locale cannot spell, which is then given as it is stored.
  const auto is_fine = [&] { return status == ARCHIVE_OK || status == ARCHIVE_WARN; };
  while (is_fine() && (status = archive_read_next_header(reader.get(), &entry), is_fine())) {
    const char* const name = archive_entry_pathname(entry);
    if (name == nullptr) continue;
    const char* const original = archive_entry_hardlink(entry);
    if (archive_entry_filetype(entry) == AE_IFLNK ||
        (original != nullptr && !parts.contains(original)))
      fail("{} holds a link in place of {}. Make it with `tar --dereference`.", path, name);
    if (original != nullptr) {
      members.push_back({name, parts.at(original)});
    } else if (archive_entry_filetype(entry) == AE_IFREG) {
      const FilePart part{archive_filter_bytes(reader.get(), 0), archive_entry_size(entry)};
      members.push_back({name, parts[name] = part});
      end = part.offset + part.bytes;
    }
  }
  // A whole archive ends with blocks of zeros.
  if (status != ARCHIVE_EOF || static_cast<Index>(std::filesystem::file_size(path)) <
                                   round_up(end, kBlock) + Index{kBlock}) {
    const char* const reason = archive_error_string(reader.get());
    fail("cannot read the archive {}: {}. It must be a whole tar file, and not compressed.", path,
         status != ARCHIVE_EOF && reason != nullptr ? reason : "it is cut short");
  }
  return members;
}

}  // namespace lockstep::inline formats
