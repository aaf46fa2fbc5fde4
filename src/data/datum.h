// Images as Datum records.
#pragma once

#include "data/lazy_image.h"
#include "proto/blob.pb.h"

namespace lockstep::inline data {

// Throws Error unless it is a Datum whose values fill its shape.
proto::Datum parse_datum(std::string_view bytes);

inline Shape shape_of(const proto::Datum& datum) {
  return {datum.channels(), datum.height(), datum.width()};
}

inline bool holds_floats(const proto::Datum& datum) {
  return !datum.encoded() && datum.data().empty();
}

// The Datum must not hold floats, and must outlive the result. Only an encoded image is converted
// to `colors`.
LazyImage lazy_image_of(const proto::Datum& datum, Colors colors);

proto::Datum raw_datum(const Image& image);

}  // namespace lockstep::inline data
