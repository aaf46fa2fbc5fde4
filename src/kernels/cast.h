// Converts integers to floats, and records any that no float equals.
#pragma once

#include <cstdint>

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

struct Cast : ScalarMapKernel {
  const std::uint8_t* bytes;
  const std::int32_t* integers;  // The operand, if `bytes` is null.
  float* result;                 // 0 for a refused integer, so that it causes no second fault.
  float* raised;                 // Set to 1 by a fault.
  float* fault_site;             // Set to `site` by a fault.
  std::int32_t* refused;         // Gets a fault's integer. If there are several, any one will do.
  float site;

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> lane) {
      const std::int32_t integer = bytes != nullptr ? bytes[lane.column] : integers[lane.column];
      const auto value = static_cast<float>(integer);
      // The largest integers round up to 2^31, which needs 64 bits.
      const bool is_exact = static_cast<std::int64_t>(value) == integer;
      result[lane.column] = is_exact ? value : 0;
      if (is_exact) return;
      *raised = 1;
      *fault_site = site;
      *refused = integer;
    };
  }
};

}  // namespace lockstep::inline kernels
