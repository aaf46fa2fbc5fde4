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

// NVRTC compiles this for each fused kernel, and `if constexpr` spares it the unused functions.
template <Function F, class Floats>
LOCKSTEP_HOST_DEVICE Floats evaluate(Floats a, [[maybe_unused]] Floats b,
                                     [[maybe_unused]] Floats c) {
  if constexpr (F == Function::Copy) return a;
  if constexpr (F == Function::Relu) return rectified(a);
  if constexpr (F == Function::Exp) return exponential(a);
  if constexpr (F == Function::Log) return logarithm(a);
  if constexpr (F == Function::Sqrt) return root(a);
  if constexpr (F == Function::Tanh) return hyperbolic_tangent(a);
  if constexpr (F == Function::Sigmoid) return 1 / (1 + exponential(0 - a));
  if constexpr (F == Function::Gelu) return normal_at(a).gelu();
  if constexpr (F == Function::GeluSlope) return normal_at(a).gelu_slope();
  if constexpr (F == Function::TanhGelu) return nearly_normal_at(a).gelu();
  if constexpr (F == Function::TanhGeluSlope) return nearly_normal_at(a).gelu_slope();
  if constexpr (F == Function::Add) return a + b;
  if constexpr (F == Function::Subtract) return a - b;
  if constexpr (F == Function::Multiply) return a * b;
  if constexpr (F == Function::Divide) return a / b;
  if constexpr (F == Function::Power)
    return Floats::each([](float x, float y) { return powf(x, y); }, a, b);
  if constexpr (F == Function::AtMost) return if_greater(a, b, b, a);
  if constexpr (F == Function::AtLeast) return if_greater(b, a, b, a);
  if constexpr (F == Function::Greater) return if_greater(a, b, 1, 0);
  if constexpr (F == Function::Equal) return if_equal(a, b, 1, 0);
  if constexpr (F == Function::Where) return if_greater(a, 0, b, c);
}

// The same for a function that is chosen at run time, and is `First` or a later one.
template <class Floats, int First = 0, class Load>
LOCKSTEP_HOST_DEVICE Floats evaluate(Function function, Floats a, Floats b, Load load) {
  constexpr auto kFirst = static_cast<Function>(First);
  if constexpr (First + 1 < kFunctionCount) {
    if (function != kFirst) return evaluate<Floats, First + 1>(function, a, b, load);
  }
  return evaluate<kFirst>(a, b, operand_count(kFirst) > 2 ? load(2) : a);
}

// `load(i)` gives the i-th operand.
template <class Floats, class Load>
LOCKSTEP_HOST_DEVICE Floats evaluate(Function function, Load load) {
  const Floats a = load(0);
  return evaluate<Floats>(function, a, operand_count(function) > 1 ? load(1) : a, load);
}

}  // namespace lockstep::inline kernels
