#include "data/datasets/image_files.h"

#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "data/lazy_image.h"
#include "formats/file_type.h"
#include "formats/text_file.h"
#include "io/file.h"

namespace lockstep::inline data {
namespace {

struct ListEntry {
  std::string name;
  std::optional<int> label;
};

ListEntry parse_labelled_entry(std::string_view line) {
  const int label = take_last_number(line, "path label");
  return {std::string(line), label};
}

// The last word is a label if it is a whole number, and otherwise a part of the path.
ListEntry parse_entry(std::string_view line) {
  const std::size_t blank = line.find_last_of(kBlanks);
  if (blank == std::string_view::npos) return {std::string(line)};
  const std::optional<int> label = to_integer(line.substr(blank + 1));
  return {std::string(label ? trimmed(line.substr(0, blank)) : line), label};
}

class ImageList final : public ImageFiles {
 public:
  ImageList(const std::string& list, ImageListOptions options)
      : parse_(options.needs_labels ? parse_labelled_entry : parse_entry),
        list_(list, "list of images", options.needs_labels ? parse_ : nullptr),
        root_(options.root),
        remedy_(std::move(options.missing_file_remedy)) {}

  Index size() const override { return list_.size(); }
  std::string place(Index index) const override { return list_.place(index); }
  std::string path(Index index) const override { return root_ / parse_(list_[index]).name; }
  void require_well_formed() const override { list_.require_well_formed(); }
  bool lists_labels() const override { return true; }

  Metadata metadata(Index index) const override {
    ListEntry entry = parse_(list_[index]);
    return {.image_path = std::move(entry.name), .label = entry.label};
  }

  ImageFile read(Index index) const override {
    const auto [name, label] = parse_(list_[index]);
    return {name, read_image_file(root_ / name, remedy_), label};
  }

 private:
  ListEntry (*parse_)(std::string_view line);
  ListFile list_;
  ListRoot root_;
  std::string remedy_;
};

}  // namespace

std::optional<int> ImageFiles::label(Index index) const {
  const std::optional<int> known = metadata(index).label;
  return known ? known : read(index).label;
}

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
  return open_image_list(source, {.root = root});
}

std::unique_ptr<ImageFiles> open_image_list(const std::string& list, ImageListOptions options) {
  return std::make_unique<ImageList>(list, std::move(options));
}

std::string parse_caption(std::string_view bytes) {
  if (!is_text(bytes)) fail("its caption is not UTF-8 text. Save it as that.");
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  std::string caption(trimmed(bytes));
  if (caption.find('\n') == std::string::npos) std::ranges::replace(caption, '\r', '\n');
  std::erase(caption, '\r');
  return caption;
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
