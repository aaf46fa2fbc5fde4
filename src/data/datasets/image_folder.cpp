// Folders of images. If there is one for each class, their names tell the labels.
#include <glog/logging.h>

#include <filesystem>
#include <map>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "core/text.h"
#include "data/datasets/image_files.h"
#include "data/image_names.h"
#include "data/lazy_image.h"
#include "io/file.h"

namespace lockstep::inline data {
namespace {

constexpr std::string_view kLostImageRemedy = "Check the link, or restore the file.";

// Editors and archivers leave hidden files and folders among the images.
bool is_hidden(const std::string& name) { return name.starts_with('.') || name == "__MACOSX"; }

[[noreturn]] void fail_to_list(const std::filesystem::filesystem_error& error) {
  fail("cannot read {}: {}. Check its permissions and links.", error.path1().string(),
       error.code().message());
}

// The images that a search has found, and the other files that it skipped.
struct FolderScan {
  // Captions, and the .json files that img2dataset writes, are skipped without a warning.
  void skip(const std::filesystem::path& file) {
    const std::string kind = lower_case(file.extension());
    if (kind != ".txt" && kind != ".json" && others++ == 0) first_other = file;
  }

  void warn_of_others(std::string_view place) const {
    LOG_IF(WARNING, others > 0 && images.size() > 0)
        << fmt::format("Passing over {}, such as {}. An image must be a {} file{}.",
                       counted(others, "file"), first_other, kImageFormatNames, place);
  }

  NameList images;
  Index others = 0;
  std::string first_other;
};

// `above` has the real paths of the folders around this one, to which a link may lead back.
void find_images_below(const std::filesystem::path& root, const std::string& prefix,
                       std::vector<std::filesystem::path> above, FolderScan& found) {
  const std::filesystem::path folder = root / prefix;
  const std::filesystem::path real = std::filesystem::canonical(folder);
  if (std::ranges::count(above, real) > 0) return;
  above.push_back(real);
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const BlockingScope wait(WaitReason::File, folder.native());
    const std::string name = entry.path().filename();
    std::error_code is_broken_link;
    if (is_hidden(name)) continue;
    if (entry.is_directory(is_broken_link)) {
      names.push_back(name + '/');
    } else if (has_image_extension(name)) {
      names.push_back(name);
    } else {
      found.skip(entry.path());
    }
  }
  std::ranges::sort(names);
  for (const std::string& name : names) {
    name.ends_with('/') ? find_images_below(root, prefix + name, above, found)
                        : found.images.push_back(prefix + name);
  }
}

// Files that lie beside the class folders are skipped.
ClassNames list_class_folders(const std::string& root, FolderScan& found) {
  ClassNames names;
  for (const auto& entry : std::filesystem::directory_iterator(root)) {
    const std::string name = entry.path().filename();
    if (is_hidden(name)) continue;
    entry.is_directory() ? names.push_back(name) : found.skip(entry.path());
  }
  std::ranges::sort(names);
  return names;
}

class ImageFolder final : public ImageFiles {
 public:
  explicit ImageFolder(const std::string& folder)
      : folder_(folder), root_(std::filesystem::absolute(folder) / "") {
    try {
      find_classes();
    } catch (const std::filesystem::filesystem_error& error) {
      fail_to_list(error);
    }
    if (size() == 0) {
      fail("{} has no {} files in folders. Give each class a folder there.", folder,
           kImageFormatNames);
    }
    found_.warn_of_others(" in the folder of a class");
  }

  Index size() const override { return found_.images.size(); }
  std::string place(Index /*index*/) const override { return folder_; }
  std::string path(Index index) const override { return root_ + found_.images[index]; }
  ClassLabels* class_labels() override { return &classes_; }

  Metadata metadata(Index index) const override {
    const auto number = std::ranges::upper_bound(ends_, index) - ends_.begin();
    return {.image_path = found_.images[index], .label = classes_.label(static_cast<int>(number))};
  }

  ImageFile read(Index index) const override {
    const Metadata known = metadata(index);
    return {known.image_path, read_image_file(root_ + known.image_path, kLostImageRemedy),
            known.label};
  }

 private:
  void find_classes() {
    for (const std::string& name : list_class_folders(root_, found_)) {
      const Index before = size();
      find_images_below(root_, name + '/', {std::filesystem::canonical(root_)}, found_);
      classes_.add(name, size() > before);
      ends_.push_back(size());
    }
  }

  std::string folder_;
  std::string root_;
  FolderScan found_;
  ClassLabels classes_;
  std::vector<Index> ends_;  // For each class, the index after its last image.
};

class CaptionedImages final : public ImageFiles {
 public:
  CaptionedImages(std::filesystem::path folder, NameList names, const ClassNames& classes)
      : folder_(std::move(folder)), names_(std::move(names)) {
    for (int label = 0; const std::string& name : classes) labels_.emplace(name + '/', label++);
    // ImageNet has two classes that are called "crane".
    for (int label = 0; const std::string& name : classes) {
      if (std::optional<int>& own = labels_.at(name + '/'); own != label++) own.reset();
    }
  }

  Index size() const override { return names_.size(); }
  std::string place(Index index) const override { return folder_ / names_[index]; }
  std::string path(Index /*index*/) const override { return ""; }

  Metadata metadata(Index index) const override {
    Metadata known{.image_path = names_[index]};
    const auto label = labels_.find(known.image_path.substr(0, known.image_path.find('/') + 1));
    if (label != labels_.end() && label->second) known.label = *label->second;
    return known;
  }

  ImageFile read(Index index) const override {
    return {names_[index], read_image_file(place(index), kLostImageRemedy)};
  }

  std::string load(Index index, Metadata& metadata) const override {
    constexpr Index kLongestCaption = 1 << 20;
    for (const char* extension : {".txt", ".TXT"}) {
      const auto text = std::filesystem::path(place(index)).replace_extension(extension);
      if (std::error_code unknown; !metadata.caption && std::filesystem::exists(text, unknown))
        metadata.caption = parse_caption(read_file(text, "caption", kLongestCaption));
    }
    return read(index).bytes;
  }

 private:
  std::filesystem::path folder_;
  NameList names_;
  std::map<std::string, std::optional<int>> labels_;  // By subfolder.
};

}  // namespace

ClassNames find_class_folders(const std::string& folder) {
  try {
    FolderScan found;
    return list_class_folders(folder, found);
  } catch (const std::filesystem::filesystem_error&) {
    return {};
  }
}

NameList find_images(const std::string& folder) {
  FolderScan found;
  try {
    find_images_below(folder, "", {}, found);
  } catch (const std::filesystem::filesystem_error& error) {
    fail_to_list(error);
  }
  found.warn_of_others("");
  return std::move(found.images);
}

std::unique_ptr<ImageFiles> open_image_folder(const std::string& folder) {
  return std::make_unique<ImageFolder>(folder);
}

std::unique_ptr<ImageFiles> open_captioned_images(const std::string& folder, NameList names,
                                                  const ClassNames& classes) {
  return std::make_unique<CaptionedImages>(folder, std::move(names), classes);
}

}  // namespace lockstep::inline data
