// Copies a block of a matrix into another type. This is how FP32 routines take 16-bit arrays.
#pragma once

#include "kernels/epilogue.h"

namespace lockstep::cpu {

// A row-major matrix, which may lie within a larger one.
struct MatrixView {
  MatrixView from(Index row, Index column) const { return {start + (row * pitch + column), pitch}; }

  TypedPointer start;
  Index pitch;
};

// The two matrices may be the same one, and so may the addend and the result.
struct RowCopy {
  Index rows;
  Index columns;
  MatrixView source;
  MatrixView result;
  // An FP32 result is rounded to this type, after the epilogue.
  DataType rounding = DataType::Float32;
  Epilogue epilogue;  // Its addend has the result's pitch.
};

// Runs on the calling thread. It is compiled once for each SIMD width.
template <int Width>
void copy_rows(const RowCopy& copy);
#ifdef LOCKSTEP_SIMD_WIDTH
template <>
void copy_rows<LOCKSTEP_SIMD_WIDTH>(const RowCopy& given);
#endif

using CopyRows = void(const RowCopy&);

}  // namespace lockstep::cpu
