// A device's arrays of any type, as doubles.
#pragma once

#include <vector>

#include "core/layout.h"
#include "device/stream.h"

namespace lockstep::test {

std::vector<double> read_numbers(Stream& stream, const void* array, Index count, DataType type);

// The length of their difference, as a share of the expected one's. Infinite for a NaN.
double relative_error(const std::vector<double>& actual, const std::vector<double>& expected);

}  // namespace lockstep::test
