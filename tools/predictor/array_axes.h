// Fits the axes of an array to those of a net's input.
#pragma once

#include "predictor/preprocessing.h"

namespace lockstep::predictor {

// The shape in which the net takes a row of the array. A height, a width or a length may differ
// from the net's. Throws Error if the axes have another number or order: an InnerProduct would take
// such rows without complaint, and compute nonsense.
Shape row_shape(const Shape& array, const InputLayer& input);

}  // namespace lockstep::predictor
