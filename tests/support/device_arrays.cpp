#include "support/device_arrays.h"

#include <cmath>

#include "kernels/typed_pointer.h"

namespace lockstep::test {

std::vector<std::byte> download_bytes(Stream& stream, const void* array, Index bytes) {
  std::vector<std::byte> copy(bytes);
  stream.copy(copy.data(), array, bytes);
  stream.synchronize();
  return copy;
}

double number_at(const std::byte* array, DataType type, Index i) {
  if (type == DataType::Float64) return reinterpret_cast<const double*>(array)[i];
  if (type == DataType::Int32) return reinterpret_cast<const std::int32_t*>(array)[i];
  if (type == DataType::Byte) return static_cast<double>(array[i]);
  return TypedPointer(const_cast<std::byte*>(array), type)[i];
}

double relative_error(const std::byte* actual, const std::byte* expected, Index count,
                      DataType type) {
  double errors = 0;
  double squares = 0;
  for (Index i = 0; i < count; ++i) {
    const double value = number_at(expected, type, i);
    const double other = number_at(actual, type, i);
    if (std::isinf(value) && other == value) continue;  // A causal mask has those.
    const double error = other - value;
    errors += error * error;
    squares += value * value;
  }
  if (errors == 0) return 0;
  return std::isnan(errors) ? INFINITY : std::sqrt(errors / squares);
}

}  // namespace lockstep::test
