#include "data/top_values.h"

#include <algorithm>

#include "data/transform.h"
#include "kernels/unpack.h"

namespace lockstep::inline data {
namespace {

std::vector<float> unpacked_on_host(const PixelNormalization& normalization, const Field& field,
                                    const std::byte* pixels, const std::byte* edits) {
  const Shape& shape = field.shape;
  const Tensor means = normalization.means(shape[0], shape[2]);
  const Tensor scales = normalization.scales(shape[0], shape[2]);
  const bool are_bytes = field.type == DataType::Byte;
  std::vector<float> values(shape.count());
  const UnpackImages kernel{
      .bytes = are_bytes ? reinterpret_cast<const std::uint8_t*>(pixels) : nullptr,
      .floats = are_bytes ? nullptr : reinterpret_cast<const float*>(pixels),
      .edits = reinterpret_cast<const ImageEdits*>(edits),
      .partners = nullptr,
      .means = means.values.data(),
      .scales = scales.values.data(),
      .result = values.data(),
      .height = Divisor(shape[1]),
      .columns = shape[2] * shape[0],
      .channels = shape[0],
      .mean_pitch = means.shape[0] > 1 ? means.shape[1] : 0};
  for (Index row = 0; row < shape[1]; ++row) {
    const auto unpack = kernel(row);
    for (Index column = 0; column < kernel.columns; ++column) unpack(Lanes<1>{column});
  }
  return values;
}

}  // namespace

std::span<const float> ColumnRange::of(std::span<const float> values) const {
  const Index size = std::ssize(values);
  return values.first(std::min(end, size)).subspan(std::min(first, size));
}

bool is_packed_top(const Dataset& dataset, int top) {
  return top == kPixelsField && dataset.transform() != nullptr;
}

std::vector<float> top_values(const Dataset& dataset, const Sample& sample, int top,
                              Index first_field) {
  const Field& field = sample.fields[first_field + top];
  const std::byte* const bytes = sample.arrays[first_field + top].data();
  if (is_packed_top(dataset, top)) {
    return unpacked_on_host(dataset.transform()->normalization(), field, bytes,
                            sample.arrays[first_field + kEditsField].data());
  }
  const auto* const floats = reinterpret_cast<const float*>(bytes);
  return {floats, floats + field.shape.count()};
}

}  // namespace lockstep::inline data
