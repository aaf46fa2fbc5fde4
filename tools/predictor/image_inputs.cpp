// Image files as inputs: those of a folder, of a list, or of WebDataset shards.
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/datasets/image_files.h"
#include "formats/file_type.h"
#include "formats/text_file.h"
#include "io/file.h"
#include "io/path_pattern.h"
#include "predictor/inputs.h"

namespace lockstep::predictor {
namespace {

namespace fs = std::filesystem;

std::string clean_caption(std::string_view bytes) {
  if (!is_text(bytes)) fail("its caption is not UTF-8 text. Save it as that.");
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  std::string caption(trimmed(bytes));
  if (caption.find('\n') == std::string::npos) std::ranges::replace(caption, '\r', '\n');
  std::erase(caption, '\r');
  return caption;
}

// Training images are a little larger than their crop, as 256 is than 224. The crop of a much
// larger image would show the net a detail of it.
void require_near_crop(Size image, const Shape& crop) {
  if (2 * image.height <= 3 * crop[1] || 2 * image.width <= 3 * crop[2]) return;
  fail(
      "it is {}x{}, and a crop of {}x{} would leave out most of it. Give the --resize that the net "
      "was trained with, or --crop_size to crop it as it is.",
      image.height, image.width, crop[1], crop[2]);
}

class ImageInputs : public Inputs {
 public:
  ImageInputs(const InputOptions& options, const ServedNet& net)
      : preparation_(net, options.image) {
    preparation_.require_known_normalization();
    const bool may_need_resize = net.source().type() == "Data" || options.image.crops > 1;
    assumes_scale_ = may_need_resize && preparation_.crops_unresized() &&
                     !options.image.transform.has_crop_size();
  }

  Index views() const final { return preparation_.crops(); }
  const Preparation* preparation() const final { return &preparation_; }

  Contents load(Index index, Facts& facts) const final {
    Contents contents{"image"};
    contents.pieces.push_back(read_bytes(index, facts));
    return contents;
  }

  std::vector<Sample> decode(Index /*index*/, Contents contents) const final {
    const Colors colors = preparation_.colors() == Colors::Gray ? Colors::Gray : Colors::Bgr;
    LazyImage lazy_image = lazy_encoded_image(std::move(contents.pieces[0]), colors, "");
    const Size size = lazy_image.size;
    std::vector<Sample> samples = preparation_.apply(std::move(lazy_image));
    if (assumes_scale_) require_near_crop(size, samples[0].fields[0].shape);
    return samples;
  }

 private:
  virtual std::string read_bytes(Index index, Facts& facts) const = 0;

  Preparation preparation_;
  bool assumes_scale_ = false;  // Nothing tells the size that the training images had.
};

// A caption lies beside its image: cat.txt for cat.jpg.
class FolderInputs final : public ImageInputs {
 public:
  FolderInputs(const InputOptions& options, const ServedNet& net, fs::path folder, NameList names)
      : ImageInputs(options, net), folder_(std::move(folder)), names_(std::move(names)) {}

  Index size() const override { return names_.size(); }
  std::string place(Index index) const override { return folder_ / names_[index]; }
  Facts facts(Index index) const override { return {.image_path = names_[index]}; }

 private:
  std::string read_bytes(Index index, Facts& facts) const override {
    constexpr Index kLongestCaption = 1 << 20;
    for (const char* extension : {".txt", ".TXT"}) {
      const fs::path text = fs::path(place(index)).replace_extension(extension);
      if (std::error_code unknown; !facts.caption && fs::exists(text, unknown))
        facts.caption = clean_caption(read_file(text, "caption", kLongestCaption));
    }
    return read_image_file(place(index), "Check the link, or restore the file.");
  }

  fs::path folder_;
  NameList names_;
};

// A line is a path, and may end with a label.
class ListInputs final : public ImageInputs {
 public:
  ListInputs(const InputOptions& options, const ServedNet& net)
      : ImageInputs(options, net),
        list_(options.path, "list of images"),
        root_(options.root_folder.value_or(net.source().image_data_param().root_folder())) {}

  Index size() const override { return list_.size(); }
  std::string place(Index index) const override { return list_.place(index); }

  Facts facts(Index index) const override {
    const std::string line = list_[index];
    const std::size_t blank = line.find_last_of(kBlanks);
    if (blank == std::string::npos) return {.image_path = line};
    const std::optional<int> label = to_integer(line.substr(blank + 1));
    return {.image_path = label ? std::string(trimmed(line.substr(0, blank))) : line,
            .label = label};
  }

 private:
  std::string read_bytes(Index index, Facts& /*facts*/) const override {
    return read_image_file(root_ / facts(index).image_path,
                           "Check the line, and --root_folder: without that or the net's "
                           "root_folder, paths start from the working directory.");
  }

  ListFile list_;
  ListRoot root_;
};

// The length of the folder that they all lie in, with its slash. Nothing if their file names
// differ.
std::optional<std::size_t> common_folder_of_namesakes(const std::vector<std::string>& shards) {
  std::set<std::string> paths;
  std::set<std::string> names;
  for (const fs::path shard : shards) {
    paths.insert(absolute(shard));
    names.insert(shard.filename());
  }
  if (names.size() == paths.size()) return std::nullopt;
  const std::string& first = *paths.begin();
  return first.rfind('/', std::ranges::mismatch(first, *paths.rbegin()).in1 - first.begin() - 1) +
         1;
}

class ShardInputs final : public ImageInputs {
 public:
  ShardInputs(const InputOptions& options, const ServedNet& net, int threads)
      : ImageInputs(options, net),
        files_(open_image_shards(options.path, threads)),
        name_start_(common_folder_of_namesakes(expand_paths(options.path))) {}

  Index size() const override { return files_->size(); }

  std::string place(Index index) const override {
    return fmt::format("{}, {}", files_->place(index), files_->path(index));
  }

  Facts facts(Index index) const override {
    const std::string shard = files_->place(index);
    return {.image_path = files_->path(index),
            .shard = shard.substr(name_start_.value_or(shard.rfind('/') + 1))};
  }

 private:
  std::string read_bytes(Index index, Facts& facts) const override {
    ImageFile file = files_->read(index);
    facts.label = file.label;
    if (const std::optional<std::string> text = files_->caption(index))
      facts.caption = clean_caption(*text);
    return std::move(file.bytes);
  }

  std::unique_ptr<ImageFiles> files_;
  std::optional<std::size_t> name_start_;  // In a shard's absolute path.
};

}  // namespace

std::unique_ptr<Inputs> open_images(const InputOptions& options, const ServedNet& net,
                                    int threads) {
  const fs::path path = options.path;
  const ImageSet kind = kind_of_image_set(path);
  if (kind == ImageSet::Shards) return std::make_unique<ShardInputs>(options, net, threads);
  if (std::error_code error; !fs::exists(path, error) && !error)
    fail("there is no input {}. {}", options.path, path_remedy(path));
  if (kind == ImageSet::Folder) {
    NameList names = find_images(path);
    if (names.size() == 0) {
      fail("{} has no JPEG, PNG, WebP or BMP files. If it has shards, give --input '{}'.",
           options.path, (path / "*.tar").string());
    }
    return std::make_unique<FolderInputs>(options, net, path, std::move(names));
  }
  if (!has_image_extension(options.path)) return std::make_unique<ListInputs>(options, net);
  NameList one;
  one.push_back(path.filename().native());
  return std::make_unique<FolderInputs>(options, net, path.parent_path(), std::move(one));
}

}  // namespace lockstep::predictor
