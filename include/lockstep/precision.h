// The number formats that a net can compute in.
#pragma once

namespace lockstep {

enum class Precision {
  Fp32,
  Tf32,  // Lets a GPU's tensor cores round the factors to 10 bits of mantissa.
  // Bf16 and Fp16 store activations and their gradients in 16 bits, and sum products in 32.
  Bf16,
  Fp16,
};

}  // namespace lockstep
