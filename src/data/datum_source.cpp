#include "data/datum_source.h"

#include "core/error.h"
#include "formats/lmdb.h"
#include "proto/blob.pb.h"

namespace lockstep {
namespace {

class DatumSource final : public Source {
 public:
  DatumSource(const std::string& folder, Transform transform)
      : folder_(folder), database_(folder), transform_(std::move(transform)) {
    if (database_.size() == 0) fail("the database {} is empty. Make it again.", folder);
    at(place(0), [&] { shape_ = transform_.output_shape(decode(0)); });
  }

  Index size() const override { return database_.size(); }
  std::vector<Shape> shapes() const override { return {shape_, {}}; }

  void read(Index index, RandomKey key, std::span<float* const> tops) override {
    try {
      const Shape image = decode(index);
      if (transform_.output_shape(image) != shape_) {
        fail("the image is {}, but the first one gives {}. Resize them alike, or set crop_size.",
             image, shape_);
      }
      if (datum_.data().empty()) {
        transform_.apply(datum_.float_data().data(), image, key, tops[0]);
      } else {
        const auto* pixels = reinterpret_cast<const std::uint8_t*>(datum_.data().data());
        transform_.apply(pixels, image, key, tops[0]);
      }
      *tops[1] = static_cast<float>(datum_.label());
    } catch (const Error& error) {
      fail("{}: {}", place(index), error.what());
    }
  }

 private:
  std::string place(Index index) const { return fmt::format("{}, record {}", folder_, index); }

  Shape decode(Index index) {
    const std::string_view bytes = database_.record(index);
    if (!datum_.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      fail("this is not a Datum. Make the database with Caffe's or Lockstep's tools.");
    }
    if (datum_.encoded()) fail("encoded images are not supported. Convert without --encoded.");
    Shape image{datum_.channels(), datum_.height(), datum_.width()};
    const Index held = datum_.data().empty() ? datum_.float_data_size() : std::ssize(datum_.data());
    if (held != image.count() || held == 0) {
      fail("an image of {} holds {}. Make the database again.", image, counted(held, "value"));
    }
    return image;
  }

  std::string folder_;
  LmdbReader database_;
  Transform transform_;
  proto::Datum datum_;
  Shape shape_;
};

}  // namespace

std::unique_ptr<Source> open_datum_source(const std::string& folder, Transform transform) {
  return std::make_unique<DatumSource>(folder, std::move(transform));
}

}  // namespace lockstep
