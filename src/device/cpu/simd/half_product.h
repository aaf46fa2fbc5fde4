// The matrix product with constant weights of 16 bits, which is compiled once for each SIMD width.
#pragma once

#include "device/cpu/block_epilogue.h"
#include "kernels/epilogue.h"

namespace lockstep::cpu {

// A right factor of depth x columns, as it is stored.
struct WeightMatrix {
  TypedPointer start;
  Index depth;
  Index columns;
  bool is_transposed;
};

// Packs the weights for any number of rows and threads, and rounds them to the 16-bit type of the
// copy. Returns the elements of the copy. Without one, it only counts.
template <int Width>
Index pack_half_weights(const WeightMatrix& weights, TypedPointer copy, int threads);

// result = left * weights, summed in FP32.
struct HalfProduct {
  Index rows;
  Index columns;
  Index depth;
  TypedPointer left;
  TypedPointer weights;  // Packed.
  TypedPointer result;
  // The types that an FP32 left factor and an FP32 result are rounded to.
  DataType left_rounding = DataType::Float32;
  DataType result_rounding = DataType::Float32;
  Epilogue epilogue;
  const BlockEpilogue* block_epilogue = nullptr;
};

// Returns the bytes of workspace that it takes. Without a workspace, it only counts.
template <int Width>
Index multiply_half_weights(const HalfProduct& product, int threads, void* workspace);

}  // namespace lockstep::cpu
