// Image files as a data set: that of ImageData, and the predictor's folders, lists and shards.
#include <set>

#include "core/error.h"
#include "data/datasets/open_dataset.h"

namespace lockstep::inline data {
namespace {

class ImageDataset final : public EncodedDataset {
 public:
  ImageDataset(std::unique_ptr<ImageFiles> files, Preprocessor own)
      : EncodedDataset(std::move(own)), files_(std::move(files)) {}

  Index size() const override { return files_->size(); }
  Metadata metadata(Index index) const override { return files_->metadata(index); }
  std::string place(Index index) const override { return files_->place(index); }
  std::string path(Index index) const override { return files_->path(index); }
  ClassLabels* class_labels() override { return files_->class_labels(); }
  Cells label_names() const override { return files_->label_names(); }

  void require_well_formed() const override {
    files_->require_well_formed([&](const Label& label) { transform()->label(label); });
  }

  Sample read(const ReadRequest& request) const override {
    ImageFile file = files_->read(request.index);
    if (transform()->tops().has_label && !file.label)
      fail("{} has no .cls beside it. Add the labels, or remove the second top.", file.name);
    return at(path(request.index), [&] {
      LazyImage image = open(std::move(file.bytes));
      if (transform()->tops().pixels_are_labels) image = as_labels(std::move(image));
      if (request.thorough) image.whole();
      const Tensor label = transform()->label(file.label.value_or(0));
      return std::move(preprocessor().apply(std::move(image), label, request.key).front());
    });
  }

  EncodedSample load(Index index, Metadata& metadata) const override {
    EncodedSample encoded{"image"};
    encoded.pieces.push_back(files_->load(index, metadata));
    return encoded;
  }

  std::vector<Sample> decode(Index /*index*/, EncodedSample encoded) const override {
    return preprocessor().apply(open(std::move(encoded.pieces[0])));
  }

  std::vector<float> whole_top(Index index, int top) const override {
    if (top == kPixelsField)
      return transform()->normalization().apply(open(files_->read(index).bytes).whole());
    const std::optional<Label> label = files_->label(index);
    return label ? transform()->label(*label).values : std::vector<float>();
  }

 private:
  LazyImage open(std::string bytes) const {
    return lazy_encoded_image(std::move(bytes), preprocessor().colors(), "");
  }

  std::unique_ptr<ImageFiles> files_;
};

}  // namespace

std::unique_ptr<EncodedDataset> open_image_dataset(std::unique_ptr<ImageFiles> files,
                                                   Preprocessor preprocessor) {
  return std::make_unique<ImageDataset>(std::move(files), std::move(preprocessor));
}

std::unique_ptr<Dataset> open_dataset(const proto::ImageDataParameter& config, Transform transform,
                                      int threads) {
  const Size new_size =
      optional_size(config.new_height(), config.new_width(), "new_height and new_width");
  Colors colors = config.is_color() ? Colors::Bgr : Colors::Gray;
  if (transform.tops().pixels_are_labels) colors = Colors::Labels;
  ListOptions list = list_options_of(config, label_use_of(transform.tops()));
  list.class_names = {config.class_names().begin(), config.class_names().end()};
  if (!list.class_names.empty() && kind_of_image_set(config.source()) != ImageSet::List)
    fail("class_names is for the labels of a list or a table. Remove it.");
  if (std::set(list.class_names.begin(), list.class_names.end()).size() < list.class_names.size())
    fail("class_names has a name twice. Give each class its own.");
  auto files = open_image_files(config.source(), list,
                                {.image_member = config.image_member(), .threads = threads});
  if (!config.root_folder().empty() && kind_of_image_set(config.source()) != ImageSet::List)
    fail("root_folder is for the paths of a list. Remove it, and give the source its whole path.");
  return open_image_dataset(std::move(files), {std::move(transform), colors, new_size});
}

}  // namespace lockstep::inline data
