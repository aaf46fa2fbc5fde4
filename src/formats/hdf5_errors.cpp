#include "formats/hdf5_errors.h"

#include <hdf5.h>

#include <array>
#include <cerrno>
#include <string_view>

#include "core/error.h"

namespace lockstep::inline formats {
namespace {

// A file stores a filter's name only if its writer knew one, and often with a remark after it.
std::string hdf5_filter_name(H5Z_filter_t id, std::string_view stored) {
  constexpr std::pair<H5Z_filter_t, const char*> kRegistered[] = {
      {4, "szip"},    {307, "bzip2"},        {32000, "lzf"},  {32001, "blosc"}, {32004, "lz4"},
      {32013, "zfp"}, {32008, "bitshuffle"}, {32015, "zstd"}, {32026, "blosc2"}};
  for (const auto& [known, name] : kRegistered) {
    if (known == id) return name;
  }
  return stored.empty() ? "unnamed" : std::string(stored.substr(0, stored.find(';')));
}

}  // namespace

Hdf5Failure::Hdf5Failure() {
  const auto keep_innermost = [](unsigned position, const H5E_error2_t* error, void* reason) {
    if (position == 0 && error->desc != nullptr) *static_cast<std::string*>(reason) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &reason_);
}

// The library reports errno only in its text.
bool Hdf5Failure::is_lock_conflict() const {
  return reason_.find(fmt::format("lock file, errno = {},", EWOULDBLOCK)) != std::string::npos;
}

std::string Hdf5Failure::explanation() const {
  const auto mentions = [&](const char* text) { return reason_.find(text) != std::string::npos; };
  if (is_lock_conflict()) {
    return "another program has locked it. Close the file there, or if no program has it open, set "
           "HDF5_USE_FILE_LOCKING=FALSE.";
  }
  if (mentions("lock file") || mentions("file locking"))
    return reason_ + ". Set HDF5_USE_FILE_LOCKING=FALSE.";
  if (mentions("already open for write")) {
    return "a program is writing it, or ended without closing it. Wait for that program, or run "
           "`h5clear -s` on the file.";
  }
  if (mentions("external link file name"))
    return reason_ + ". Put the file that the link names beside this one.";
  if (mentions(" version ")) {
    return fmt::format(
        "{0}. Unless the file is damaged, its format is newer than HDF5 {1}.{2}, which Lockstep "
        "was built with. Write it again without h5py's libver=\"latest\", or build Lockstep with "
        "a newer HDF5.",
        reason_, H5_VERS_MAJOR, H5_VERS_MINOR);
  }
  return reason_ + ". Check that the file is whole, and holds numbers.";
}

void require_hdf5_filters(hid_t layout) {
  for (int i = 0; i < H5Pget_nfilters(layout); ++i) {
    std::array<char, 64> name{};
    const H5Z_filter_t id =
        H5Pget_filter2(layout, i, nullptr, nullptr, nullptr, name.size(), name.data(), nullptr);
    if (H5Zfilter_avail(id) > 0) continue;
    fail(
        "it needs the filter {} ({}), which Lockstep's HDF5 library lacks. Write it again with "
        "gzip or without compression, or set HDF5_PLUGIN_PATH to a folder with that filter's "
        "plugin.",
        id, hdf5_filter_name(id, name.data()));
  }
}

}  // namespace lockstep::inline formats
