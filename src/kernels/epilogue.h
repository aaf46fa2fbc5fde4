// What happens to the result of a convolution or a matrix product before it is stored.
#pragma once

#include <cmath>

#include "kernels/typed_pointer.h"

namespace lockstep::inline kernels {

// min(relu(result + bias + addend), ceiling), of which each part is optional.
struct Epilogue {
  bool is_empty() const { return bias == nullptr && !addend.is_given() && !relu; }

  // That of the block which starts at this column, in the row that starts at this element.
  Epilogue from(Index row_offset, Index column) const {
    Epilogue part = *this;
    if (bias != nullptr) part.bias += column;
    if (addend.is_given()) part.addend = addend + (row_offset + column);
    return part;
  }

  const float* bias = nullptr;  // One for each channel or column.
  TypedPointer addend;          // Has the result's shape and layout, but must not be its memory.
  bool relu = false;
  float ceiling = INFINITY;  // The ReLU's upper limit.
};

}  // namespace lockstep::inline kernels
