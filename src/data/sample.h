// One sample in host memory, as the arrays that travel to the device.
#pragma once

#include <cstddef>
#include <vector>

#include "core/layout.h"
#include "data/images/image.h"

namespace lockstep::inline data {

// The shape, type and layout of one of a sample's arrays.
struct Field {
  Index bytes() const { return shape.count() * size_of(type); }
  auto operator<=>(const Field&) const = default;

  Shape shape;
  DataType type = DataType::Float32;
  Layout layout = Layout::Plain;
};

using Fields = std::vector<Field>;

// The first fields are the data layer's tops, in order.
struct Sample {
  // Appends an array of zeros, and returns it.
  template <class Element = float>
  Element* add(Field field) {
    arrays.emplace_back(field.bytes());
    fields.push_back(std::move(field));
    return elements<Element>(arrays.size() - 1);
  }

  template <class Element = float>
  Element* elements(std::size_t field) {
    return reinterpret_cast<Element*>(arrays[field].data());
  }

  Fields fields;
  std::vector<std::vector<std::byte>> arrays;
  Index index = 0;   // Its index in the data set.
  Size stored_size;  // In inference, of an image before it was resized or cropped.
};

}  // namespace lockstep::inline data
