// One function of up to three arrays, element by element. Through its strides it also broadcasts,
// transposes, slices and concatenates.
#pragma once

#include "kernels/functions.h"
#include "kernels/skeleton.h"
#include "kernels/strided.h"

namespace lockstep::inline kernels {

struct Elementwise : MapKernel {
  static constexpr int kResult = 3;  // The result's index in `rows`.

  Function function;
  std::array<TypedPointer, kResult> operands;
  TypedPointer result;
  StridedRows<kResult + 1> rows;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = rows.offsets(row)](auto lanes) {
      const auto load = [&](int i) {
        return lanes.load(operands[i] + start[i], rows.column_strides[i]);
      };
      lanes.store(result + start[kResult], rows.column_strides[kResult],
                  evaluate<FloatsOf<decltype(lanes)>>(function, load));
    };
  }
};

}  // namespace lockstep::inline kernels
