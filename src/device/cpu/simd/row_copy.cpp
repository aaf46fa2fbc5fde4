#include "device/cpu/row_copy.h"

#include "device/cpu/simd/vectors.h"
#include "kernels/lanes.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

// Stores `compute(values, row, lanes)` for each pack of the source.
template <class Compute>
[[gnu::always_inline]] inline void fill_rows(const RowCopy copy, const Compute& compute) {
  for (Index row = 0; row < copy.rows; ++row) {
    const TypedPointer source = copy.source.from(row, 0).start;
    const TypedPointer result = copy.result.from(row, 0).start;
    const auto fill = [&](auto lanes) {
      lanes.store(result, compute(lanes.load(source), row, lanes));
    };
    Index column = 0;
    for (; column + kWidth <= copy.columns; column += kWidth) fill(Lanes<kWidth>{column});
    for (; column < copy.columns; ++column) fill(Lanes<1>{column});
  }
}

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
[[gnu::flatten]] void copy_rows<LOCKSTEP_SIMD_WIDTH>(const RowCopy& given) {
  using namespace LOCKSTEP_SIMD;
  RowCopy copy = given;
  const Epilogue epilogue = copy.epilogue;
  if (copy.source.pitch == copy.columns && copy.result.pitch == copy.columns &&
      epilogue.bias == nullptr) {
    copy.columns *= std::exchange(copy.rows, 1);
  }
  const bool rounds = is_half(copy.rounding) && !copy.result.start.is_half();
  const auto rounded = [type = copy.rounding](auto values) {
    type == DataType::BFloat16 ? values.round_to(BFloat16()) : values.round_to(Float16());
    return values;
  };
  if (!epilogue.is_empty()) {
    return fill_rows(copy, [&](auto values, Index row, auto lanes) {
      if (epilogue.bias != nullptr) values = values + lanes.load(epilogue.bias);
      if (epilogue.addend.is_given())
        values = values + lanes.load(epilogue.addend + row * copy.result.pitch);
      if (epilogue.relu) values = rectified(values, epilogue.ceiling);
      return rounds ? rounded(values) : values;
    });
  }
  if (rounds && !copy.source.start.is_half()) {
    return fill_rows(copy,
                     [&](auto values, Index /*row*/, auto /*lanes*/) { return rounded(values); });
  }
  fill_rows(copy, [](auto values, Index /*row*/, auto /*lanes*/) { return values; });
}

}  // namespace lockstep::cpu
