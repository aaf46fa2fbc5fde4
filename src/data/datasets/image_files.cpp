#include "data/datasets/image_files.h"

#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "data/lazy_image.h"
#include "formats/file_type.h"
#include "formats/tar.h"
#include "formats/text_file.h"
#include "io/file.h"

namespace lockstep::inline data {
namespace {

class ImageList final : public ImageFiles {
 public:
  ImageList(const std::string& list, const ListOptions& options)
      : list_(list, ListKind::Images, options) {}

  Index size() const override { return list_.size(); }
  std::string place(Index index) const override { return list_.place(index); }
  std::string path(Index index) const override { return list_.locate(list_[index].path); }
  void require_well_formed(const LabelCheck& check) const override {
    list_.require_well_formed(check);
  }
  ClassLabels* class_labels() override { return list_.class_labels(); }
  Cells label_names() const override { return list_.label_names(); }

  Metadata metadata(Index index) const override {
    const ListEntry entry = list_[index];
    return {.image_path = entry.path, .label = list_.label_of(entry)};
  }

  ImageFile read(Index index) const override {
    const Metadata known = metadata(index);
    return {known.image_path, read_image_file(list_.locate(known.image_path), list_.path_remedy()),
            known.label};
  }

 private:
  SampleList list_;
};

}  // namespace

std::optional<Label> ImageFiles::label(Index index) const {
  const std::optional<Label> known = metadata(index).label;
  return known ? known : read(index).label;
}

ImageSet kind_of_image_set(const std::string& source) {
  std::error_code unknown;
  if (std::filesystem::is_directory(source, unknown)) return ImageSet::Folder;
  return has_tar_extension(source) ? ImageSet::Shards : ImageSet::List;
}

void require_fitting_options(ImageSet kind, const ColumnChoice& columns,
                             const ShardOptions& shards) {
  if (kind != ImageSet::List && columns.is_required())
    fail("path_column and label_columns are for a CSV or TSV table. Remove them.");
  if (kind != ImageSet::Shards && !shards.image_member.empty())
    fail("image_member is for tar shards. Remove it.");
}

std::unique_ptr<ImageFiles> open_image_files(const std::string& source, const ListOptions& list,
                                             const ShardOptions& shards) {
  const ImageSet kind = kind_of_image_set(source);
  require_fitting_options(kind, list.columns, shards);
  switch (kind) {
    case ImageSet::Folder: return open_image_folder(source);
    case ImageSet::Shards: return open_image_shards(source, shards);
    case ImageSet::List: break;
  }
  if (std::error_code error; !std::filesystem::exists(source, error) && !error)
    fail("there is no list or folder {}. {}", source, path_remedy(source));
  return open_image_list(source, list);
}

std::unique_ptr<ImageFiles> open_image_list(const std::string& list, const ListOptions& options) {
  return std::make_unique<ImageList>(list, options);
}

std::string parse_caption(std::string_view bytes) {
  if (!is_text(bytes)) fail("its caption is not UTF-8 text. Save it as that.");
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  std::string caption(trimmed(bytes));
  if (caption.find('\n') == std::string::npos) std::ranges::replace(caption, '\r', '\n');
  std::erase(caption, '\r');
  return caption;
}

}  // namespace lockstep::inline data
