// Converts integers to floats, and records the first that no float equals.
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
  std::int32_t* refused;         // Gets the first refused integer.
  float site;

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> lane) {
      const std::int32_t integer = bytes != nullptr ? bytes[lane.column] : integers[lane.column];
      const bool is_exact = has_float(integer);
      result[lane.column] = is_exact ? static_cast<float>(integer) : 0;
      if (is_exact || !is_first_refused(lane.column)) return;
      *raised = 1;
      *fault_site = site;
      *refused = integer;
    };
  }

  // The largest integers round up to 2^31, which needs 64 bits.
  LOCKSTEP_HOST_DEVICE static bool has_float(std::int32_t integer) {
    return static_cast<std::int64_t>(static_cast<float>(integer)) == integer;
  }

  // Keeps threads from racing to record their faults. Each search ends at the previous fault, so
  // all of them together read the array at most once.
  LOCKSTEP_HOST_DEVICE bool is_first_refused(Index column) const {
    while (column > 0) {
      if (!has_float(integers[--column])) return false;
    }
    return true;
  }
};

}  // namespace lockstep::inline kernels
