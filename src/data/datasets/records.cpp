// The Datum records of an LMDB or a LevelDB as a data set, as the Data layer reads them.
#include "core/error.h"
#include "core/text.h"
#include "data/datasets/open_dataset.h"
#include "data/datum.h"
#include "formats/class_list.h"
#include "formats/database.h"

namespace lockstep::inline data {
namespace {

class RecordDataset final : public EncodedDataset {
 public:
  RecordDataset(std::string folder, const std::string& backend, Preprocessor own)
      : EncodedDataset(std::move(own)),
        folder_(std::move(folder)),
        database_(open_database(folder_, backend)) {
    for (const std::string& name : read_database_classes(folder_)) classes_.add(name);
  }

  Index size() const override { return database_->size(); }
  ClassLabels* class_labels() override { return &classes_; }

  std::string place(Index index) const override {
    return fmt::format("{}, record {}", folder_, index);
  }

  Sample read(const ReadRequest& request) const override {
    const proto::Datum datum = datum_at(request.index);
    const Tensor label = transform()->label(classes_.label(datum.label()));
    if (request.thorough && !holds_floats(datum)) image_of(datum).whole();
    return std::move(views_of(datum, label, request.key).front());
  }

  EncodedSample load(Index index, Metadata& metadata) const override {
    std::string buffer;
    EncodedSample encoded{"record"};
    const proto::Datum datum =
        parse_datum(encoded.pieces.emplace_back(database_->record(index, buffer)));
    if (datum.has_label()) metadata.label = classes_.label(datum.label());
    return encoded;
  }

  std::vector<Sample> decode(Index /*index*/, EncodedSample encoded) const override {
    return views_of(parse_datum(encoded.pieces[0]), label_of(0), {});
  }

  std::vector<float> whole_top(Index index, int top) const override {
    const proto::Datum datum = datum_at(index);
    if (top == kLabelField) return transform()->label(classes_.label(datum.label())).values;
    const PixelNormalization& normalization = transform()->normalization();
    if (!holds_floats(datum)) return normalization.apply(image_of(datum).whole());
    return normalization.apply(interleave(datum.float_data().data(), shape_of(datum),
                                          {0, 0, {datum.height(), datum.width()}}));
  }

 private:
  proto::Datum datum_at(Index index) const {
    std::string buffer;
    return parse_datum(database_->record(index, buffer));
  }

  LazyImage image_of(const proto::Datum& datum) const {
    return lazy_image_of(datum, preprocessor().colors());
  }

  std::vector<Sample> views_of(const proto::Datum& datum, const Tensor& label,
                               RandomKey key) const {
    if (!holds_floats(datum)) return preprocessor().apply(image_of(datum), label, key);
    std::vector<Sample> views;
    views.push_back(preprocessor().apply(datum.float_data().data(), shape_of(datum), label, key));
    return views;
  }

  std::string folder_;
  std::unique_ptr<Database> database_;
  ClassLabels classes_;
};

}  // namespace

std::unique_ptr<EncodedDataset> open_record_dataset(const std::string& folder,
                                                    const std::string& backend,
                                                    Preprocessor preprocessor) {
  return std::make_unique<RecordDataset>(folder, backend, std::move(preprocessor));
}

std::unique_ptr<Dataset> open_dataset(const proto::DataParameter& config, Transform transform) {
  Colors colors = transform.config().force_gray() ? Colors::Gray : Colors::Stored;
  if (transform.config().force_color() || config.force_encoded_color()) colors = Colors::Bgr;
  if (transform.tops().pixels_are_labels) colors = Colors::Labels;
  const std::string backend =
      config.has_backend() ? lower_case(proto::DataParameter::DB_Name(config.backend())) : "";
  return open_record_dataset(config.source(), backend, {std::move(transform), colors});
}

}  // namespace lockstep::inline data
