// One function of up to three arrays, element by element. Through its strides it also broadcasts,
// transposes, slices and concatenates.
#pragma once

#include <cmath>

#include "kernels/skeleton.h"
#include "kernels/strided.h"

namespace lockstep {

enum class Function {
  // Of one operand.
  Copy,
  Relu,
  Exp,
  Log,
  Sqrt,
  Tanh,
  Sigmoid,
  // Of two.
  Add,
  Subtract,
  Multiply,
  Divide,
  Power,
  Greater,
  Equal,
  // Of three.
  Where,
};

// `load(i)` gives the i-th operand.
template <class Floats, class Load>
LOCKSTEP_HOST_DEVICE Floats evaluate(Function function, Load load) {
  const Floats a = load(0);
  switch (function) {
    case Function::Copy: return a;
    case Function::Relu: return rectified(a);
    case Function::Exp: return Floats::each([](float x) { return expf(x); }, a);
    case Function::Log: return Floats::each([](float x) { return logf(x); }, a);
    case Function::Sqrt: return root(a);
    case Function::Tanh: return Floats::each([](float x) { return tanhf(x); }, a);
    case Function::Sigmoid: return 1 / (1 + Floats::each([](float x) { return expf(-x); }, a));
    case Function::Add: return a + load(1);
    case Function::Subtract: return a - load(1);
    case Function::Multiply: return a * load(1);
    case Function::Divide: return a / load(1);
    case Function::Power:
      return Floats::each([](float x, float y) { return powf(x, y); }, a, load(1));
    case Function::Greater: return if_greater(a, load(1), 1, 0);
    case Function::Equal: return if_equal(a, load(1), 1, 0);
    case Function::Where: return if_greater(a, 0, load(1), load(2));
  }
  return a;
}

struct Elementwise : MapKernel {
  static constexpr int kMaxOperands = 3;
  static constexpr int kResult = kMaxOperands;  // The result's place in `rows`.

  Function function;
  std::array<const float*, kMaxOperands> operands;
  float* result;
  StridedRows<kMaxOperands + 1> rows;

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

}  // namespace lockstep
