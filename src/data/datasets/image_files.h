// Labelled image files: those of a list, of a folder of class folders, or of WebDataset shards.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/handle.h"
#include "data/class_labels.h"
#include "formats/list_file.h"

namespace lockstep::inline data {

struct ImageFile {
  std::string name;  // As it is listed, or within its folder or archive.
  std::string bytes;
  std::optional<int> label;
};

// Each call means what it does for a Dataset.
class ImageFiles : public Interface {
 public:
  virtual Index size() const = 0;
  virtual ImageFile read(Index index) const = 0;
  virtual std::string place(Index index) const = 0;
  virtual std::string path(Index index) const = 0;
  // Where that is possible, without reading the image.
  virtual std::optional<int> label(Index index) const { return read(index).label; }
  // The bytes of the .txt that a shard has for the image.
  virtual std::optional<std::string> caption(Index /*index*/) const { return std::nullopt; }
  virtual void require_well_formed() const {}
  virtual ClassLabels* class_labels() { return nullptr; }
};

enum class ImageSet { List, Folder, Shards };

ImageSet kind_of_image_set(const std::string& source);

// `root` goes in front of a list's paths.
std::unique_ptr<ImageFiles> open_image_files(const std::string& source, const std::string& root,
                                             int threads);
std::unique_ptr<ImageFiles> open_image_folder(const std::string& folder);
std::unique_ptr<ImageFiles> open_image_shards(const std::string& pattern, int threads);

// The sorted names of the folders in a folder. None if it cannot be read, or is no folder.
ClassNames find_class_folders(const std::string& folder);

// The images anywhere below a folder, by their sorted paths within it.
NameList find_images(const std::string& folder);

// For "jpg" or "PNG".
bool is_image_extension(const std::string& extension);
bool has_image_extension(std::string_view path);

inline constexpr std::string_view kListPathRemedy =
    "Check the line, and the layer's root_folder: without one, paths start from the working "
    "directory.";

}  // namespace lockstep::inline data
