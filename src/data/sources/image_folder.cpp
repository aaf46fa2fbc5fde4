// Folders of images. If there is one for each class, labels follow the order of their names.
#include <glog/logging.h>

#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "core/vitals.h"
#include "data/picture.h"
#include "data/sources/image_files.h"

namespace lockstep {
namespace {

// Editors and archivers leave such things among people's files.
bool is_hidden(const std::string& name) { return name.starts_with('.') || name == "__MACOSX"; }

std::vector<std::filesystem::directory_entry> visible_entries(const std::filesystem::path& folder) {
  std::vector<std::filesystem::directory_entry> entries;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (!is_hidden(entry.path().filename())) entries.push_back(entry);
  }
  std::ranges::sort(entries, {}, [](const auto& entry) -> auto& { return entry.path().native(); });
  return entries;
}

[[noreturn]] void fail_to_list(const std::filesystem::filesystem_error& error) {
  fail("cannot read {}: {}. Check its permissions and links.", error.path1().string(),
       error.code().message());
}

struct Findings {
  NameList images;
  Index others = 0;  // Without captions, and the .json files that img2dataset writes.
  std::string first_other;
};

// `above` has the real paths of the folders around this one, to which a link may lead back.
void find_images_below(const std::filesystem::path& root, const std::string& prefix,
                       std::vector<std::filesystem::path> above, Findings& found) {
  const std::filesystem::path folder = root / prefix;
  const std::filesystem::path real = std::filesystem::canonical(folder);
  if (std::ranges::count(above, real) > 0) return;
  above.push_back(real);
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const Wait wait(Awaited::File, folder.native());
    const std::string name = entry.path().filename();
    std::error_code is_broken_link;
    if (is_hidden(name)) continue;
    if (entry.is_directory(is_broken_link)) {
      names.push_back(name + '/');
    } else if (has_image_extension(name)) {
      names.push_back(name);
    } else if (const std::string kind = lower_case(entry.path().extension());
               kind != ".txt" && kind != ".json" && found.others++ == 0) {
      found.first_other = entry.path();
    }
  }
  std::ranges::sort(names);
  for (const std::string& name : names) {
    name.ends_with('/') ? find_images_below(root, prefix + name, above, found)
                        : found.images.push_back(prefix + name);
  }
}

class ImageFolder final : public ImageFiles {
 public:
  explicit ImageFolder(const std::string& folder)
      : folder_(folder), root_(std::filesystem::absolute(folder) / "") {
    try {
      for (const auto& entry : visible_entries(root_)) add_class(entry);
    } catch (const std::filesystem::filesystem_error& error) {
      fail_to_list(error);
    }
    if (size() == 0) {
      fail("{} has no JPEG, PNG, WebP or BMP files in folders. Give each class a folder there.",
           folder);
    }
    LOG_IF(WARNING, passed_over_ > 0) << fmt::format(
        "{}: passing over {}, such as {}. An image must be a JPEG, PNG, WebP or BMP "
        "file in the folder of a class.",
        folder, counted(passed_over_, "file"), example_);
  }

  Index size() const override { return names_.size(); }
  std::string place(Index /*index*/) const override { return folder_; }
  std::string path(Index index) const override { return root_ + names_[index]; }
  std::vector<std::string> class_names() const override { return classes_; }

  ImageFile read(Index index) const override {
    return {names_[index], read_image_file(path(index), "Check the link, or restore the file."),
            static_cast<int>(std::ranges::upper_bound(ends_, index) - ends_.begin())};
  }

 private:
  void add_class(const std::filesystem::directory_entry& entry) {
    if (!entry.is_directory()) return pass_over(entry.path());
    add_images(entry.path());
    classes_.push_back(entry.path().filename());
    ends_.push_back(size());
  }

  void add_images(const std::filesystem::path& folder) {
    for (const auto& entry : visible_entries(folder)) {
      if (entry.is_directory()) {
        add_images(entry.path());
      } else if (has_image_extension(entry.path().native())) {
        names_.push_back(std::string_view(entry.path().native()).substr(root_.size()));
      } else {
        pass_over(entry.path());
      }
    }
  }

  void pass_over(const std::filesystem::path& file) {
    if (passed_over_++ == 0) example_ = file;
  }

  std::string folder_;
  std::string root_;
  NameList names_;
  std::vector<std::string> classes_;
  std::vector<Index> ends_;  // Of each class's images.
  Index passed_over_ = 0;
  std::string example_;
};

}  // namespace

NameList find_images(const std::string& folder) {
  Findings found;
  try {
    find_images_below(folder, "", {}, found);
  } catch (const std::filesystem::filesystem_error& error) {
    fail_to_list(error);
  }
  LOG_IF(WARNING, found.others > 0 && found.images.size() > 0)
      << fmt::format("Passing over {}, such as {}. An image must be a JPEG, PNG, WebP or BMP file.",
                     counted(found.others, "file"), found.first_other);
  return std::move(found.images);
}

std::unique_ptr<ImageFiles> open_image_folder(const std::string& folder) {
  return std::make_unique<ImageFolder>(folder);
}

}  // namespace lockstep
