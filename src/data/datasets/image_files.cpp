#include "data/datasets/image_files.h"

#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "data/lazy_image.h"
#include "io/file.h"

namespace lockstep::inline data {
namespace {

class ImageList final : public ImageFiles {
 public:
  ImageList(const std::string& list, const std::string& root)
      : list_(list, "list of images", take_label), root_(root) {}

  Index size() const override { return list_.size(); }
  std::string place(Index index) const override { return list_.place(index); }
  void require_well_formed() const override { list_.require_well_formed(); }

  std::string path(Index index) const override { return root_ / take_label(list_[index]).first; }
  std::optional<int> label(Index index) const override { return take_label(list_[index]).second; }

  ImageFile read(Index index) const override {
    const auto [name, label] = take_label(list_[index]);
    return {name, read_image_file(root_ / name, kListPathRemedy), label};
  }

 private:
  static std::pair<std::string, int> take_label(std::string_view entry) {
    const int label = take_last_number(entry, "path label");
    return {std::string(entry), label};
  }

  ListFile list_;
  ListRoot root_;
};

}  // namespace

ImageSet kind_of_image_set(const std::string& source) {
  std::error_code unknown;
  if (std::filesystem::is_directory(source, unknown)) return ImageSet::Folder;
  for (const char* ending : {".tar", ".tar.gz", ".tgz"}) {
    if (lower_case(source).ends_with(ending)) return ImageSet::Shards;
  }
  return ImageSet::List;
}

std::unique_ptr<ImageFiles> open_image_files(const std::string& source, const std::string& root,
                                             int threads) {
  switch (kind_of_image_set(source)) {
    case ImageSet::Folder: return open_image_folder(source);
    case ImageSet::Shards: return open_image_shards(source, threads);
    case ImageSet::List: break;
  }
  if (std::error_code error; !std::filesystem::exists(source, error) && !error)
    fail("there is no list or folder {}. {}", source, path_remedy(source));
  return std::make_unique<ImageList>(source, root);
}

bool is_image_extension(const std::string& extension) {
  constexpr std::array kExtensions{"jpg", "jpeg", "png", "webp", "bmp"};
  return std::ranges::count(kExtensions, lower_case(extension)) > 0;
}

bool has_image_extension(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return dot != std::string_view::npos && is_image_extension(std::string(path.substr(dot + 1)));
}

}  // namespace lockstep::inline data
