// Collections of image files, not yet decoded: a list or a table, a folder, or WebDataset shards.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/lists/sample_list.h"

namespace lockstep::inline data {

struct ImageFile {
  std::string name;  // As it is listed, or within its folder or archive.
  std::string bytes;
  std::optional<Label> label;
};

// The methods that Dataset also has mean the same here. Any thread may call the const ones.
class ImageFiles : public AbstractBase {
 public:
  virtual Index size() const = 0;
  virtual Metadata metadata(Index index) const = 0;
  virtual std::string place(Index index) const = 0;
  virtual std::string path(Index index) const = 0;
  // Also calls `check` for each label that a list gives.
  virtual void require_well_formed(const LabelCheck& /*check*/) const {}
  virtual ClassLabels* class_labels() { return nullptr; }
  virtual Cells label_names() const { return {}; }

  virtual ImageFile read(Index index) const = 0;
  // Returns the image's bytes, and adds to `metadata` the label and caption that lie beside it.
  virtual std::string load(Index index, Metadata& /*metadata*/) const { return read(index).bytes; }

  // Reads the image only if the metadata has no label.
  std::optional<Label> label(Index index) const;
};

// Which compressed shards are kept in temporary files, from which their members can be read.
enum class Unpacking {
  Never,   // A compressed shard is an error.
  Latest,  // For a reader that goes through the samples in order.
  All,
};

struct ShardOptions {
  std::string image_member;  // Picks among several images of a sample.
  Unpacking unpacking = Unpacking::Never;
  int threads = 1;
};

enum class ImageSet { List, Folder, Shards };

ImageSet kind_of_image_set(const std::string& source);

// Throws Error if there are options that this kind of source would ignore.
void require_fitting_options(ImageSet kind, const ColumnChoice& columns,
                             const ShardOptions& shards);

// Opens labelled images of any kind.
std::unique_ptr<ImageFiles> open_image_files(const std::string& source, const ListOptions& list,
                                             const ShardOptions& shards);
// A file with lines of "path label", or a table.
std::unique_ptr<ImageFiles> open_image_list(const std::string& list, const ListOptions& options);
// A folder that has a folder of images for each class.
std::unique_ptr<ImageFiles> open_image_folder(const std::string& folder);
// These files of a folder. A caption lies beside its image: cat.txt for cat.jpg. Only an image in a
// subfolder that is named after one of `classes` has a label.
std::unique_ptr<ImageFiles> open_captioned_images(const std::string& folder, NameList names,
                                                  const ClassNames& classes = {});
std::unique_ptr<ImageFiles> open_image_shards(const std::string& pattern,
                                              const ShardOptions& options);

// The text of a caption file, trimmed and with Unix line ends. Throws Error unless it is UTF-8.
std::string parse_caption(std::string_view bytes);

// The sorted names of the folders in a folder. Empty if it cannot be read, or is not a folder.
ClassNames find_class_folders(const std::string& folder);

// The images anywhere below a folder, by their sorted paths within it.
NameList find_images(const std::string& folder);

}  // namespace lockstep::inline data
