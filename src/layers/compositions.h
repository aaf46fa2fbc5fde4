// Small formulas that several layers are written in.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline layers {

Value sign(Value x);
Value abs(Value x);
// log(1 + e^x), without overflow.
Value softplus(Value x);

// The `count` slices from `first` on.
Value slice(Value x, int axis, Index first, Index count);

struct TopK {
  Value values;
  Value positions;
};
// The k largest along an axis, largest first. Of equal ones, the later comes first.
TopK top_k(Value x, int axis, Index k);

// What each window covers, with zeros for padding: the axes of x up to its channels, then one for
// the place in the window, then `outputs`. The window's axes are the last ones of x.
Value windows_of(Value x, const Window& window, const Shape& outputs);

}  // namespace lockstep::inline layers
