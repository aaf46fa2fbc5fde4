// The arithmetic of matrix products and convolutions, in FP32. It shares no code with the CPU's
// back end, so that the two check each other.
#pragma once

#include "simulator/libraries/tensor.h"

namespace lockstep::simulator {

struct ProductShape {
  Index batch;
  Index rows;
  Index columns;
  Index depth;
};

// Of row-major matrices. Like NVIDIA's kernels, it sums in an order that depends on the shape.
Values multiply(const Values& left, const Values& right, ProductShape shape);

enum class Convolved { Input, Weights, Output };

// The extents are samples or outputs, then channels, then the spatial axes.
struct Convolution {
  Sizes input;
  Sizes weights;
  Sizes output;
  Sizes stride;
  Sizes pad;
  Sizes dilation;
  Index order;  // Each number gives another order of the sums.
};

// Computes the array that `result` names. `first` and `second` are the other two of input, weights
// and output, in that order.
Values convolve(const Convolution& convolution, Convolved result, const Values& first,
                const Values& second);

}  // namespace lockstep::simulator
