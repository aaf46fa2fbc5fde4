// Data: the Datum records of an LMDB or a LevelDB.
#include "core/error.h"
#include "core/text.h"
#include "data/datasets/open_dataset.h"
#include "data/datum.h"
#include "formats/class_list.h"
#include "formats/database.h"

namespace lockstep::inline data {
namespace {

class RecordDataset final : public ImageSource {
 public:
  RecordDataset(const proto::DataParameter& config, Transform own)
      : ImageSource(std::move(own)),
        folder_(config.source()),
        database_(
            open_database(folder_, config.has_backend()
                                       ? lower_case(proto::DataParameter::DB_Name(config.backend()))
                                       : "")) {
    if (transform()->config().force_gray()) colors_ = Colors::Gray;
    if (transform()->config().force_color() || config.force_encoded_color()) colors_ = Colors::Bgr;
    if (transform()->tops().pixels_are_labels) colors_ = Colors::Labels;
    for (const std::string& name : read_database_classes(folder_)) classes_.add(name);
  }

  Index size() const override { return database_->size(); }
  ClassLabels* class_labels() override { return &classes_; }

  std::string place(Index index) const override {
    return fmt::format("{}, record {}", folder_, index);
  }

  Sample read(const ReadRequest& reading) const override {
    std::string room;
    const proto::Datum datum = parse_datum(database_->record(reading.index, room));
    const Tensor label = label_of(transform()->label(classes_.label(datum.label())));
    if (holds_floats(datum))
      return transform()->apply(datum.float_data().data(), shape_of(datum), label, reading.key);
    const LazyImage lazy_image = lazy_image_of(datum, colors_);
    if (reading.thorough) lazy_image.whole();
    return transform()->apply(lazy_image, label, reading.key);
  }

  std::vector<float> whole_top(Index index, int top) const override {
    std::string room;
    const proto::Datum datum = parse_datum(database_->record(index, room));
    if (top == kLabelField) return {transform()->label(classes_.label(datum.label()))};
    const PixelNormalization& normalization = transform()->normalization();
    if (!holds_floats(datum)) return normalization.apply(lazy_image_of(datum, colors_).whole());
    return normalization.apply(interleave(datum.float_data().data(), shape_of(datum),
                                          {0, 0, {datum.height(), datum.width()}}));
  }

 private:
  std::string folder_;
  std::unique_ptr<Database> database_;
  Colors colors_ = Colors::Stored;
  ClassLabels classes_;
};

}  // namespace

SourcePointer open_dataset(const proto::DataParameter& config, Transform transform) {
  return std::make_unique<RecordDataset>(config, std::move(transform));
}

}  // namespace lockstep::inline data
