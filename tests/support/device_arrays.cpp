#include "support/device_arrays.h"

#include <cmath>

#include "kernels/numbers.h"

namespace lockstep::test {

std::vector<double> read_numbers(Stream& stream, const void* array, Index count, DataType type) {
  std::vector<double> stored(count);  // Room enough for any type.
  stream.copy(stored.data(), array, count * size_of(type));
  stream.synchronize();
  if (type == DataType::Float64) return stored;
  std::vector<double> values(count);
  for (Index i = 0; i < count; ++i) {
    values[i] = type == DataType::Byte ? reinterpret_cast<const std::uint8_t*>(stored.data())[i]
                                       : Numbers(stored.data(), type)[i];
  }
  return values;
}

double relative_error(const std::vector<double>& actual, const std::vector<double>& expected) {
  const double* other = actual.data();
  double errors = 0;
  double squares = 0;
  for (const double value : expected) {
    errors += (*other - value) * (*other - value);
    squares += value * value;
    ++other;
  }
  if (errors == 0) return 0;
  return std::isnan(errors) ? INFINITY : std::sqrt(errors / squares);
}

}  // namespace lockstep::test
