// Collections of image files, not yet decoded: a list, a folder, or WebDataset shards.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "formats/list_file.h"

namespace lockstep::inline data {

struct ImageFile {
  std::string name;  // As it is listed, or within its folder or archive.
  std::string bytes;
  std::optional<int> label;
};

// The methods that Dataset also has mean the same here. Any thread may call the const ones.
class ImageFiles : public AbstractBase {
 public:
  virtual Index size() const = 0;
  virtual Metadata metadata(Index index) const = 0;
  virtual std::string place(Index index) const = 0;
  virtual std::string path(Index index) const = 0;
  virtual void require_well_formed() const {}
  virtual ClassLabels* class_labels() { return nullptr; }

  virtual ImageFile read(Index index) const = 0;
  // Returns the image's bytes, and adds to `metadata` the label and caption that lie beside it.
  virtual std::string load(Index index, Metadata& /*metadata*/) const { return read(index).bytes; }

  // Whether the labels are numbers from a list, which can be checked without reading an image.
  virtual bool lists_labels() const { return false; }
  // Reads the image only if the metadata has no label.
  std::optional<int> label(Index index) const;
};

inline constexpr std::string_view kListPathRemedy =
    "Check the line, and the layer's root_folder: without one, paths start from the working "
    "directory.";

struct ImageListOptions {
  std::string root;          // Goes in front of the listed paths.
  bool needs_labels = true;  // If not, a line may be just a path.
  std::string missing_file_remedy{kListPathRemedy};
};

enum class ImageSet { List, Folder, Shards };

ImageSet kind_of_image_set(const std::string& source);

// Opens labelled images of any kind. `root` goes in front of a list's paths.
std::unique_ptr<ImageFiles> open_image_files(const std::string& source, const std::string& root,
                                             int threads);
// A file with lines of "path label".
std::unique_ptr<ImageFiles> open_image_list(const std::string& list, ImageListOptions options);
// A folder that has a folder of images for each class.
std::unique_ptr<ImageFiles> open_image_folder(const std::string& folder);
// These files of a folder, without labels. A caption lies beside its image: cat.txt for cat.jpg.
std::unique_ptr<ImageFiles> open_captioned_images(const std::string& folder, NameList names);
std::unique_ptr<ImageFiles> open_image_shards(const std::string& pattern, int threads);

// The text of a caption file, trimmed and with Unix line ends. Throws Error unless it is UTF-8.
std::string parse_caption(std::string_view bytes);

// The sorted names of the folders in a folder. Empty if it cannot be read, or is not a folder.
ClassNames find_class_folders(const std::string& folder);

// The images anywhere below a folder, by their sorted paths within it.
NameList find_images(const std::string& folder);

// True for "jpg" or "PNG", for example.
bool is_image_extension(const std::string& extension);
bool has_image_extension(std::string_view path);

}  // namespace lockstep::inline data
