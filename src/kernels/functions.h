// The functions of each element, which the element-wise kernel and all fused kernels share.
#pragma once

#include "kernels/pack.h"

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
  Gelu,
  GeluSlope,
  TanhGelu,
  TanhGeluSlope,
  // Functions of two operands.
  Add,
  Subtract,
  Multiply,
  Divide,
  Power,
  AtMost,
  AtLeast,
  Greater,
  Equal,
  // Functions of three operands.
  Where,
};

inline constexpr int kFunctionCount = static_cast<int>(Function::Where) + 1;

LOCKSTEP_HOST_DEVICE constexpr int operand_count(Function function) {
  return function < Function::Add ? 1 : function < Function::Where ? 2 : 3;
}

// A probability distribution at one point. GELU is x times the probability below x.
template <class Floats>
struct DistributionAt {
  LOCKSTEP_HOST_DEVICE Floats gelu() const { return x * below; }
  LOCKSTEP_HOST_DEVICE Floats gelu_slope() const { return below + x * density; }

  Floats x;
  Floats below;
  Floats density;
};

// Abramowitz and Stegun's formula 7.1.26, which is within 1e-7.
template <class Floats>
LOCKSTEP_HOST_DEVICE DistributionAt<Floats> normal_at(Floats x) {
  const Floats t = 1 / (1 + 0.231641888F * if_greater(x, 0, x, 0 - x));
  const Floats bell = exponential(-0.5F * x * x);
  const Floats inner = 0.7107068705F + t * (-0.7265760135F + t * 0.5307027145F);
  const Floats tail = bell * t * (0.127414796F + t * (-0.142248368F + t * inner));
  return {x, if_greater(x, 0, 1 - tail, tail), 0.3989422804F * bell};
}

// The approximation of the normal distribution that is usually written with tanh.
template <class Floats>
LOCKSTEP_HOST_DEVICE DistributionAt<Floats> nearly_normal_at(Floats x) {
  constexpr float kLinear = 1.5957691216F;  // The root of 8 / pi.
  constexpr float kCubic = 0.044715F * kLinear;
  const Floats below = 1 / (1 + exponential(x * (-kLinear - kCubic * x * x)));
  return {x, below, below * (1 - below) * (kLinear + 3 * kCubic * x * x)};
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
    case Function::Gelu: return normal_at(a).gelu();
    case Function::GeluSlope: return normal_at(a).gelu_slope();
    case Function::TanhGelu: return nearly_normal_at(a).gelu();
    case Function::TanhGeluSlope: return nearly_normal_at(a).gelu_slope();
    case Function::Add: return a + b;
    case Function::Subtract: return a - b;
    case Function::Multiply: return a * b;
    case Function::Divide: return a / b;
    case Function::Power: return Floats::each([](float x, float y) { return powf(x, y); }, a, b);
    case Function::AtMost: return if_greater(a, b, b, a);
    case Function::AtLeast: return if_greater(b, a, b, a);
    case Function::Greater: return if_greater(a, b, 1, 0);
    case Function::Equal: return if_equal(a, b, 1, 0);
    case Function::Where: return if_greater(a, 0, b, load(2));
  }
  return a;
}

}  // namespace lockstep::inline kernels
