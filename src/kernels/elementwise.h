// One function of up to three arrays, element by element. Through its strides it also broadcasts,
// transposes, slices and concatenates.
#pragma once

#include <cmath>

#include "kernels/skeleton.h"
#include "kernels/strided.h"

namespace lockstep::inline kernels {

enum class Function {
  // Functions of one operand.
  Copy,
  Relu,
  Exp,
  Log,
  Sqrt,
  Tanh,
  Sigmoid,
  // Functions of two operands.
  Add,
  Subtract,
  Multiply,
  Divide,
  Power,
  AtMost,
  Greater,
  Equal,
  // Functions of three operands.
  Where,
};

LOCKSTEP_HOST_DEVICE constexpr int operand_count(Function function) {
  return function < Function::Add ? 1 : function < Function::Where ? 2 : 3;
}

// `load(i)` gives the i-th operand.
template <class Floats, class Load>
LOCKSTEP_HOST_DEVICE Floats evaluate(Function function, Load load) {
  const Floats a = load(0);
  const Floats b = operand_count(function) > 1 ? load(1) : a;
  switch (function) {
    case Function::Copy: return a;
    case Function::Relu: return rectified(a);
    case Function::Exp: return exponential(a);
    case Function::Log: return Floats::each([](float x) { return logf(x); }, a);
    case Function::Sqrt: return root(a);
    case Function::Tanh: return Floats::each([](float x) { return tanhf(x); }, a);
    case Function::Sigmoid: return 1 / (1 + exponential(0 - a));
    case Function::Add: return a + b;
    case Function::Subtract: return a - b;
    case Function::Multiply: return a * b;
    case Function::Divide: return a / b;
    case Function::Power: return Floats::each([](float x, float y) { return powf(x, y); }, a, b);
    case Function::AtMost: return if_greater(a, b, b, a);
    case Function::Greater: return if_greater(a, b, 1, 0);
    case Function::Equal: return if_equal(a, b, 1, 0);
    case Function::Where: return if_greater(a, 0, b, load(2));
  }
  return a;
}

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
