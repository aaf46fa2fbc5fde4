#include "data/datum.h"

#include "core/error.h"

namespace lockstep::inline data {

proto::Datum parse_datum(std::string_view bytes) {
  proto::Datum datum;
  if (!datum.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    fail("this is not a Datum. Make the database with Caffe's or Lockstep's tools.");
  const Index held = holds_floats(datum) ? datum.float_data_size() : std::ssize(datum.data());
  if (!datum.encoded() && (held != shape_of(datum).count() || held == 0)) {
    fail("an image of {} holds {}. Make the database again.", shape_of(datum),
         counted(held, "value"));
  }
  return datum;
}

LazyImage lazy_image_of(const proto::Datum& datum, Colors colors) {
  if (datum.encoded()) return lazy_encoded_image(datum.data(), colors, "");
  return {{datum.height(), datum.width()},
          datum.channels(),
          datum.channels() % 3 == 0,
          [&datum](const Resampling& resampling) {
            const auto* planes = reinterpret_cast<const std::uint8_t*>(datum.data().data());
            return resample_rest(interleave(planes, shape_of(datum), resampling.from), resampling);
          }};
}

proto::Datum raw_datum(const Image& image) {
  proto::Datum datum;
  datum.set_channels(static_cast<int>(image.channels));
  datum.set_height(static_cast<int>(image.size.height));
  datum.set_width(static_cast<int>(image.size.width));
  datum.set_encoded(false);
  std::string& planes = *datum.mutable_data();
  planes.resize(image.values.size());
  const Index area = image.size.area();
  for (Index channel = 0; channel < image.channels; ++channel) {
    for (Index i = 0; i < area; ++i)
      planes[channel * area + i] = static_cast<char>(image.values[i * image.channels + channel]);
  }
  return datum;
}

}  // namespace lockstep::inline data
