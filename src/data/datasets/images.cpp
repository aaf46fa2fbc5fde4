// ImageData: image files with a label each.
#include "core/error.h"
#include "data/datasets/image_files.h"
#include "data/datasets/open_dataset.h"

namespace lockstep::inline data {
namespace {

class ImageFileSource final : public ImageSource {
 public:
  ImageFileSource(const proto::ImageDataParameter& config, Transform own, int threads)
      : ImageSource(std::move(own)),
        new_size_(
            optional_size(config.new_height(), config.new_width(), "new_height and new_width")),
        colors_(config.is_color() ? Colors::Bgr : Colors::Gray),
        is_list_(kind_of_image_set(config.source()) == ImageSet::List),
        files_(open_image_files(config.source(), config.root_folder(), threads)) {
    if (transform()->tops().pixels_are_labels) colors_ = Colors::Labels;
    if (!config.root_folder().empty() && !is_list_)
      fail(
          "root_folder is for the paths of a list. Remove it, and give the source its whole path.");
  }

  Index size() const override { return files_->size(); }
  std::string place(Index index) const override { return files_->place(index); }
  std::string path(Index index) const override { return files_->path(index); }
  ClassLabels* class_labels() override { return files_->class_labels(); }

  void require_well_formed() const override {
    files_->require_well_formed();
    if (is_list_) require_exact_labels([&](Index index) { return *files_->label(index); });
  }

  Sample read(const ReadRequest& reading) const override {
    ImageFile file = files_->read(reading.index);
    if (transform()->tops().has_label && !file.label)
      fail("{} has no .cls beside it. Add the labels, or remove the second top.", file.name);
    return at(path(reading.index), [&] {
      LazyImage lazy_image = lazy_encoded_image(std::move(file.bytes), colors_, "");
      if (transform()->tops().pixels_are_labels) lazy_image = as_labels(std::move(lazy_image));
      if (reading.thorough) lazy_image.whole();
      return transform()->apply(resized(lazy_image, new_size_),
                                label_of(transform()->label(file.label.value_or(0))), reading.key);
    });
  }

  std::vector<float> whole_top(Index index, int top) const override {
    if (top == kPixelsField) {
      const LazyImage lazy_image = lazy_encoded_image(files_->read(index).bytes, colors_, "");
      return transform()->normalization().apply(lazy_image.whole());
    }
    const std::optional<int> label = files_->label(index);
    return label ? std::vector{transform()->label(*label)} : std::vector<float>();
  }

 private:
  Size new_size_;
  Colors colors_;
  bool is_list_;
  std::unique_ptr<ImageFiles> files_;
};

}  // namespace

SourcePointer open_dataset(const proto::ImageDataParameter& config, Transform transform,
                           int threads) {
  return std::make_unique<ImageFileSource>(config, std::move(transform), threads);
}

}  // namespace lockstep::inline data
