// Our own convolutions and attention, which are compiled once for each SIMD width.
#pragma once

#include "device/cpu/block_epilogue.h"
#include "device/problems.h"

namespace lockstep::cpu {

struct ConvolutionAxis {
  Index input;
  Index output;
  Index window;
  Index stride;
  Index pad;
  Index dilation;
};

// A problem with two spatial axes, as plain numbers.
struct Convolution {
  Index group_inputs() const { return inputs / groups; }
  Index group_outputs() const { return outputs / groups; }

  ConvolutionPass pass;
  Index batch;
  Index inputs;  // Channels, as are the outputs.
  Index outputs;
  ConvolutionAxis y;
  ConvolutionAxis x;
  Index groups = 1;
};

struct Arrays {
  float* input;
  float* weights;
  float* output;
  Epilogue epilogue;        // Its addend is floats.
  bool are_packed = false;  // Whether the method's packing function made the weights.
  const BlockEpilogue* block_epilogue = nullptr;  // Of a forward pass.
};

// Runs a pass, and returns the bytes of workspace that it takes. Without a workspace, it only
// counts. The channels that a method puts into vectors must fill one.
using ConvolutionMethod = Index(const Convolution&, const Arrays&, int threads, void* workspace);

// One group.
template <int Width>
Index convolve_directly(const Convolution&, const Arrays&, int threads, void* workspace);

// One group, and a dense window of 3x3 or 5x5 with stride 1.
template <int Width>
Index convolve_winograd(const Convolution&, const Arrays&, int threads, void* workspace);

// As many outputs as inputs, in groups whose size divides the width or is at least that.
template <int Width>
Index convolve_depthwise(const Convolution&, const Arrays&, int threads, void* workspace);

// The first two are for the direct method, and say how the weights are stored.
enum class Packing { OutputsFirst, InputsFirst, Winograd, Depthwise };

// Prepares the weights of a forward pass, for any batch, map size and number of threads. Returns
// the floats of the copy. Without one, it only counts.
using PackingMethod = Index(const Convolution&, Packing, const float* weights, float* copy);

template <int Width>
Index pack_for_direct(const Convolution&, Packing, const float* weights, float* copy);
template <int Width>
Index pack_for_winograd(const Convolution&, Packing, const float* weights, float* copy);
template <int Width>
Index pack_for_depthwise(const Convolution&, Packing, const float* weights, float* copy);

// Works as a ConvolutionMethod does. A head, and the keys, must each fill a vector.
template <int Width>
Index attend(const AttentionProblem&, const AttentionArrays&, int threads, void* workspace);
// The same for 16-bit arrays.
template <int Width>
Index attend_widened(const AttentionProblem&, const AttentionArrays&, int threads, void* workspace);

// Works as a ConvolutionMethod does, for any head size.
template <int Width>
Index attend_to_cache(const CachedAttention&, int threads, void* workspace);

}  // namespace lockstep::cpu
