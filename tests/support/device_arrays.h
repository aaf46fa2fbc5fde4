// A device's arrays of any type, on the host.
#pragma once

#include <vector>

#include "core/layout.h"
#include "device/stream.h"

namespace lockstep::test {

std::vector<std::byte> download_bytes(Stream& stream, const void* array, Index bytes);

double number_at(const std::byte* array, DataType type, Index i);

// The length of the arrays' difference, as a share of the expected one's. Infinite for a NaN.
double relative_error(const std::byte* actual, const std::byte* expected, Index count,
                      DataType type);

}  // namespace lockstep::test
