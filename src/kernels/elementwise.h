// One function of up to three arrays, element by element. Through its strides it also broadcasts,
// transposes, slices and concatenates.
#pragma once

#include "kernels/functions.h"
#include "kernels/skeleton.h"
#include "kernels/strided.h"

namespace lockstep::inline kernels {

// The operands and the result of an element-wise kernel, each with strides of its own.
template <int Operands>
struct StridedOperands {
  static constexpr int kResult = Operands;  // The result's index in `rows`.
  using Offsets = typename StridedRows<Operands + 1>::Offsets;

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<N> load(int i, const Offsets& start, Lanes<N> lanes) const {
    return lanes.load(operands[i] + start[i], rows.column_strides[i]);
  }

  template <int N>
  LOCKSTEP_HOST_DEVICE void store(const Offsets& start, Lanes<N> lanes,
                                  const Pack<N>& values) const {
    lanes.store(result + start[kResult], rows.column_strides[kResult], values);
  }

  std::array<TypedPointer, Operands> operands;
  TypedPointer result;
  StridedRows<Operands + 1> rows;
};

struct Elementwise : MapKernel {
  Function function;
  StridedOperands<3> arrays;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = arrays.rows.offsets(row)](auto lanes) {
      const auto load = [&](int i) { return arrays.load(i, start, lanes); };
      arrays.store(start, lanes, evaluate<FloatsOf<decltype(lanes)>>(function, load));
    };
  }
};

// Two functions in one kernel, with three operand slots each. The first function's result becomes
// the second function's operand number `link`.
struct ElementwisePair : MapKernel {
  Function first;
  Function second;
  int link;
  StridedOperands<6> arrays;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = arrays.rows.offsets(row)](auto lanes) {
      using Floats = FloatsOf<decltype(lanes)>;
      const auto between =
          evaluate<Floats>(first, [&](int i) { return arrays.load(i, start, lanes); });
      const auto load = [&](int i) {
        return i == link ? between : arrays.load(3 + i, start, lanes);
      };
      arrays.store(start, lanes, evaluate<Floats>(second, load));
    };
  }
};

}  // namespace lockstep::inline kernels
