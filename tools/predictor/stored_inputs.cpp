// Inputs that have numbers in place of names: the records of a database, and the rows of a .npy.
#include "core/error.h"
#include "data/class_labels.h"
#include "data/datum.h"
#include "formats/class_list.h"
#include "formats/database.h"
#include "formats/npy.h"
#include "net/weight_file.h"
#include "predictor/array_axes.h"
#include "predictor/inputs.h"

namespace lockstep::predictor {
namespace {

class RecordInputs final : public Inputs {
 public:
  RecordInputs(const InputOptions& options, const ServedNet& net)
      : folder_(options.path), database_(open_database(folder_)), preparation_(net, options.image) {
    for (const std::string& name : read_database_classes(folder_)) classes_.add(name);
    if (classes_.names().empty() || options.weights.empty()) return;
    const ClassNames trained = WeightFile(options.weights).class_names();
    if (classes_.overlaps(trained)) classes_.assign(classes_.appended_to(trained));
  }

  Index size() const override { return database_->size(); }
  Index views() const override { return preparation_.crops(); }
  const Preparation* preparation() const override { return &preparation_; }

  std::string place(Index index) const override {
    return fmt::format("{}, record {}", folder_, index);
  }

  Contents load(Index index, Facts& facts) const override {
    std::string room;
    Contents contents{"record"};
    const proto::Datum datum =
        parse_datum(contents.pieces.emplace_back(database_->record(index, room)));
    if (datum.has_label()) facts.label = classes_.label(datum.label());
    return contents;
  }

  std::vector<Sample> decode(Index /*index*/, Contents contents) const override {
    const proto::Datum datum = parse_datum(contents.pieces[0]);
    if (holds_floats(datum)) return preparation_.apply(datum.float_data().data(), shape_of(datum));
    return preparation_.apply(lazy_image_of(datum, preparation_.colors()));
  }

 private:
  std::string folder_;
  std::unique_ptr<Database> database_;
  Preparation preparation_;
  ClassLabels classes_;
};

// Bytes are pixels, to which the net's transform_param applies. Other numbers are taken to be
// ready for the net, unless flags say what to do to them.
class ArrayInputs final : public Inputs {
 public:
  ArrayInputs(const InputOptions& options, const ServedNet& net)
      : path_(options.path), array_(path_) {
    if (array_.shape().count() == 0) fail("{} is empty: its shape is {}.", path_, array_.shape());
    row_ = at(path_, [&] { return row_shape(array_.shape(), net); });
    const bool has_pixels = array_.type().ends_with("u1") && row_.rank() == 3;
    if (!options.image.are_given() && !(has_pixels && net.source().has_transform_param())) return;
    if (row_.rank() != 3) {
      fail(
          "the rows of {} are {}, and not images of channels x height x width. Leave out the "
          "flags for images.",
          path_, row_);
    }
    ImageOptions image = options.image;
    preparation_.emplace(net, image);
    if (preparation_->transform().config().resize_shorter() != std::min(row_[1], row_[2])) return;
    image.transform.set_resize_shorter(0);  // The rows have that size already.
    preparation_.emplace(net, image);
  }

  Index size() const override { return array_.shape()[0]; }
  std::string place(Index index) const override { return fmt::format("{}, row {}", path_, index); }
  const Preparation* preparation() const override {
    return preparation_ ? &*preparation_ : nullptr;
  }

  Contents load(Index index, Facts& /*facts*/) const override {
    Contents contents{to_string(row_)};
    contents.pieces.push_back(array_.row_bytes(index));
    return contents;
  }

  std::vector<Sample> decode(Index /*index*/, Contents contents) const override {
    std::vector<float> values = array_.row_values(std::move(contents.pieces[0]));
    if (!preparation_) {
      std::vector<Sample> samples(1);
      std::ranges::copy(values, samples[0].add({row_}));
      return samples;
    }
    // The channels stay in their order, so this undoes what a transform does to blue and red.
    const Index area = row_.count(1);
    const bool swaps = preparation_->transform().config().rgb() && row_[0] % 3 == 0;
    for (auto plane = values.begin(); swaps && plane != values.end(); plane += 3 * area)
      std::swap_ranges(plane, plane + area, plane + 2 * area);
    return preparation_->apply(values.data(), row_);
  }

  Settings settings() const override {
    Settings all = Inputs::settings();
    all.erase("colors");
    all["dtype"] = array_.type();
    return all;
  }

 private:
  std::string path_;
  NpyReader array_;
  Shape row_;
  std::optional<Preparation> preparation_;
};

}  // namespace

std::unique_ptr<Inputs> open_records(const InputOptions& options, const ServedNet& net) {
  return std::make_unique<RecordInputs>(options, net);
}

std::unique_ptr<Inputs> open_array(const InputOptions& options, const ServedNet& net) {
  return std::make_unique<ArrayInputs>(options, net);
}

}  // namespace lockstep::predictor
