#include "formats/hdf5_sources.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "core/error.h"
#include "core/shell.h"
#include "core/text.h"
#include "formats/hdf5_id.h"

namespace lockstep::inline formats {
namespace {

// The text that a function of the library writes to the buffer and size in its last arguments.
std::string hdf5_text(const auto& get, auto... arguments) {
  std::array<char, PATH_MAX> text{};
  get(arguments..., text.data(), text.size() - 1);
  return text.data();
}

// Returns nothing for a pattern, in which %b stands for a number. Any other % is doubled.
std::optional<std::string> literal_source_name(std::string name) {
  for (std::size_t i = 0; (i = name.find('%', i)) != std::string::npos; ++i) {
    if (name[i + 1] != '%') return std::nullopt;
    name.erase(i, 1);
  }
  return name;
}

// Looks in the library's own order.
std::filesystem::path find_virtual_source(hid_t dataset, const std::filesystem::path& stored) {
  std::filesystem::path holder = hdf5_text(H5Fget_name, dataset);
  if (stored == ".") return holder;
  std::error_code unknown;
  if (stored.is_absolute() && is_regular_file(stored, unknown)) return stored;

  std::vector<std::string> folders = split_at(variable_or_empty("HDF5_VDS_PREFIX"), ':');
  // This is the variable again, with ${ORIGIN} filled in.
  folders.push_back(hdf5_text(H5Pget_virtual_prefix, hid_t{Hdf5Id(H5Dget_access_plist(dataset))}));
  std::erase(folders, "");
  folders.insert(folders.end(),
                 {holder.parent_path(), "", canonical(holder, unknown).parent_path()});
  for (const std::string& folder : folders) {
    std::filesystem::path place = folder / (stored.is_absolute() ? stored.filename() : stored);
    if (is_regular_file(place, unknown)) return place;
  }
  fail(
      "it is a virtual dataset, and its source {} is missing. Put that file beside this one, or "
      "set HDF5_VDS_PREFIX to its folder.",
      stored.string());
}

}  // namespace

std::set<std::pair<std::string, std::string>> virtual_sources(hid_t dataset) {
  const Hdf5Id layout(H5Dget_create_plist(dataset));
  std::set<std::pair<std::string, std::string>> sources;
  std::size_t count = 0;
  if (H5Pget_layout(layout) == H5D_VIRTUAL) H5Pget_virtual_count(layout, &count);
  for (std::size_t i = 0; i < count; ++i) {
    const auto file = literal_source_name(hdf5_text(H5Pget_virtual_filename, hid_t{layout}, i));
    const auto name = literal_source_name(hdf5_text(H5Pget_virtual_dsetname, hid_t{layout}, i));
    if (file && name) sources.emplace(find_virtual_source(dataset, *file), *name);
  }
  return sources;
}

void require_external_files(hid_t dataset) {
  const Hdf5Id layout(H5Dget_create_plist(dataset));
  const int count = H5Pget_external_count(layout);
  if (count <= 0) return;
  const std::filesystem::path prefix =
      hdf5_text(H5Pget_efile_prefix, hid_t{Hdf5Id(H5Dget_access_plist(dataset))});
  hsize_t left = H5Sget_simple_extent_npoints(Hdf5Id(H5Dget_space(dataset))) *
                 H5Tget_size(Hdf5Id(H5Dget_type(dataset)));
  for (int i = 0; i < count && left > 0; ++i) {
    std::array<char, PATH_MAX> name{};
    off_t offset = 0;
    hsize_t reserved = 0;
    H5Pget_external(layout, i, name.size() - 1, name.data(), &offset, &reserved);
    const hsize_t used = std::min(reserved, left);
    left -= used;
    const std::filesystem::path file = prefix / name.data();
    std::error_code error;
    const hsize_t held = file_size(file, error);
    if (error) {
      fail("cannot read its raw file {}: {}. Set HDF5_EXTFILE_PREFIX to that file's folder.",
           file.string(), error.message());
    }
    if (held < used || held - used < static_cast<hsize_t>(offset))
      fail("its raw file {} is cut short. Copy or write it again.", file.string());
  }
}

}  // namespace lockstep::inline formats
