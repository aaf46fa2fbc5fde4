// Convolution of each channel with its own 3x3 window. Memory bounds it, so every pass goes through
// the maps once and in order, a strip of pixels at a time.
#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/patch.h"
#include "device/cpu/simd/product.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

constexpr int kDepthwiseTaps = 9;
constexpr int kStripPixels = 4;

// The pixels that a strip of the output reads.
template <int Stride>
using Footprint = Patch<3, (kStripPixels - 1) * Stride + 3>;

Lookahead next_row(const Convolution& problem, const Arrays& arrays, Index image, Index y) {
  Lookahead lookahead(problem.y.output, divide_up(problem.x.output, kStripPixels) *
                                            divide_up(problem.inputs, kWidth));
  const Range row{image * problem.y.output + y + 1, 1};
  const bool backward = problem.pass == ConvolutionPass::DataGradient;
  lookahead.add(input_of(problem, arrays), row, backward ? 0 : 2 - problem.y.stride);
  lookahead.add(output_of(problem, arrays), row, 0);
  return lookahead;
}

// Computes a patch of one map from a patch of the other. `tap` gives the place in the window that
// links two coordinates, if it is in [0, 3).
template <int Height, int Width, int FromHeight, int FromWidth, class Tap>
[[gnu::always_inline]] inline void filter(const Patch<FromHeight, FromWidth>& from,
                                          const Patch<Height, Width>& to, const float* weights,
                                          Index channels, Lookahead& lookahead,
                                          const Epilogue epilogue, const Tap& tap) {
  for_each_vector(channels, [&](Index channel) {
    lookahead.step();
    const Vector bias = epilogue.bias != nullptr ? load(epilogue.bias + channel) : Vector{};
    LOCKSTEP_UNROLLED for (int y = 0; y < Height; ++y) {
      Vector sums[Width];
      LOCKSTEP_UNROLLED for (int x = 0; x < Width; ++x) sums[x] = bias;
      LOCKSTEP_UNROLLED for (int from_y = 0; from_y < FromHeight; ++from_y) {
        const int i = tap(from_y, y);
        if (i < 0 || i >= 3) continue;
        LOCKSTEP_UNROLLED for (int from_x = 0; from_x < FromWidth; ++from_x) {
          const Vector value = load(from.pixels[from_y][from_x] + channel);
          LOCKSTEP_UNROLLED for (int x = 0; x < Width; ++x) {
            const int j = tap(from_x, x);
            if (j < 0 || j >= 3) continue;
            sums[x] += value * load(weights + (i * 3 + j) * channels + channel);
          }
        }
      }
      LOCKSTEP_UNROLLED for (int x = 0; x < Width; ++x)
          store(to.pixels[y][x] + channel, activated(epilogue, sums[x]));
    }
  });
}

template <int Stride>
[[gnu::noinline, gnu::flatten]] void forward_row(const Convolution& problem, const Arrays& arrays,
                                                 Index image, Index y, float* zeros,
                                                 float* discarded) {
  Lookahead lookahead = next_row(problem, arrays, image, y);
  for (Index x = 0; x < problem.x.output; x += kStripPixels) {
    filter(Footprint<Stride>(input_of(problem, arrays), image, y * Stride - problem.y.pad,
                             x * Stride - problem.x.pad, zeros),
           Patch<1, kStripPixels>(output_of(problem, arrays), image, y, x, discarded),
           arrays.weights, problem.inputs, lookahead, arrays.epilogue,
           [](int from, int to) { return from - to * Stride; });
  }
}

// Computes the `Stride` rows of the padded input from y * Stride.
template <int Stride>
[[gnu::noinline, gnu::flatten]] void backward_rows(const Convolution& problem, const Arrays& arrays,
                                                   Index image, Index y, float* zeros,
                                                   float* discarded) {
  Lookahead lookahead = next_row(problem, arrays, image, y);
  constexpr int kBefore = 2 / Stride;
  for (Index x = problem.x.pad / Stride; x * Stride < problem.x.pad + problem.x.input;
       x += kStripPixels) {
    filter(Patch<1 + kBefore, kStripPixels + kBefore>(output_of(problem, arrays), image,
                                                      y - kBefore, x - kBefore, zeros),
           Patch<Stride, kStripPixels * Stride>(input_of(problem, arrays), image,
                                                y * Stride - problem.y.pad,
                                                x * Stride - problem.x.pad, discarded),
           arrays.weights, problem.inputs, lookahead, {},
           [](int from, int to) { return to + 2 - from * Stride; });
  }
}

// Adds a row of the output to `sums`, which has all taps of one vector of channels after another.
template <int Stride>
[[gnu::noinline, gnu::flatten]] void correlate_row(const Convolution& problem, const Arrays& arrays,
                                                   Index image, Index y, float* zeros,
                                                   float* sums) {
  Lookahead lookahead = next_row(problem, arrays, image, y);
  for (Index x = 0; x < problem.x.output; x += kStripPixels) {
    const Footprint<Stride> input(input_of(problem, arrays), image, y * Stride - problem.y.pad,
                                  x * Stride - problem.x.pad, zeros);
    const Patch<1, kStripPixels> output(output_of(problem, arrays), image, y, x, zeros);
    float* sum = sums;
    for_each_vector(problem.inputs, [&](Index channel) {
      lookahead.step();
      LOCKSTEP_UNROLLED for (int i = 0; i < 3; ++i) {
        Vector terms[3] = {};
        LOCKSTEP_UNROLLED for (int pixel = 0; pixel < kStripPixels; ++pixel) {
          LOCKSTEP_UNROLLED for (int j = 0; j < 3; ++j) {
            terms[j] += load(output.pixels[0][pixel] + channel) *
                        load(input.pixels[i][pixel * Stride + j] + channel);
          }
        }
        LOCKSTEP_UNROLLED for (int j = 0; j < 3; ++j, sum += kWidth) {
          store(sum, load(sum) + terms[j]);
        }
      }
    });
  }
}

template <int Stride>
void depthwise_maps(const Convolution& problem, const Arrays& arrays, Team& team) {
  const bool forward = problem.pass == ConvolutionPass::Forward;
  const Index channels = problem.inputs;
  const auto compute = forward ? forward_row<Stride> : backward_rows<Stride>;
  const Index first = forward ? 0 : problem.y.pad / Stride;
  const Index height =
      forward ? problem.y.output : divide_up(problem.y.pad + problem.y.input, Stride) - first;
  const auto weights = team.reserve_each(kDepthwiseTaps * channels);
  const auto zeros = team.reserve_each(channels);
  const auto discarded = team.reserve_each(channels);
  team.run([&](int thread) {
    transpose(arrays.weights, channels, kDepthwiseTaps, kDepthwiseTaps, weights[thread], channels);
    clear(zeros[thread], channels);
    const Index block_rows = divide_up(16 << 10, problem.x.output * channels);
    team.take_blocks(thread, {0, problem.batch * height}, block_rows, [&](Range rows) {
      for (Index row = rows.first; row < rows.end(); ++row) {
        compute(problem, {arrays.input, weights[thread], arrays.output, arrays.epilogue},
                row / height, first + row % height, zeros[thread], discarded[thread]);
      }
      const Index width = problem.x.output;
      finish_block(arrays, thread, {rows.first * width, rows.count * width}, {0, channels});
    });
  });
}

// Short sums in floats are added up in doubles.
template <int Stride>
void depthwise_weight_gradient(const Convolution& problem, const Arrays& arrays, Team& team) {
  const Index channels = problem.inputs;
  const Index height = problem.y.output;
  const Index size = kDepthwiseTaps * round_up(channels, kWidth);
  const auto sums = team.reserve_each(size);
  const auto totals = team.reserve_each<double>(size);
  const auto zeros = team.reserve_each(channels);
  team.run([&](int thread) {
    clear(zeros[thread], channels);
    float* const sum = sums[thread];
    double* const total = totals[thread];
    for (Index i = 0; i < size; ++i) total[i] = 0;
    const Range mine = Range{0, problem.batch * height}.part(thread, team.threads());
    mine.for_each_block(divide_up(256, problem.x.output), [&](Range rows) {
      clear(sum, size);
      for (Index row = rows.first; row < rows.end(); ++row) {
        correlate_row<Stride>(problem, arrays, row / height, row % height, zeros[thread], sum);
      }
      for (Index i = 0; i < size; ++i) total[i] += sum[i];
    });
  });
  team.run([&](int thread) {
    const Range mine = Range{0, channels}.part(thread, team.threads());
    for (Index channel = mine.first; channel < mine.end(); ++channel) {
      const Index vector = channel / kWidth;
      const Index lane = channel - std::min(vector * kWidth, channels - kWidth);
      for (Index tap = 0; tap < kDepthwiseTaps; ++tap) {
        double total = 0;
        for (int part = 0; part < team.threads(); ++part) {
          total += totals[part][(vector * kDepthwiseTaps + tap) * kWidth + lane];
        }
        arrays.weights[channel * kDepthwiseTaps + tap] = static_cast<float>(total);
      }
    }
  });
}

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
Index convolve_depthwise<LOCKSTEP_SIMD_WIDTH>(const Convolution& problem, const Arrays& arrays,
                                              int threads, void* workspace) {
  using namespace LOCKSTEP_SIMD;
  Team team(threads, workspace);
  const bool dense = problem.x.stride == 1;
  if (problem.pass == ConvolutionPass::WeightGradient) {
    (dense ? depthwise_weight_gradient<1> : depthwise_weight_gradient<2>)(problem, arrays, team);
  } else {
    (dense ? depthwise_maps<1> : depthwise_maps<2>)(problem, arrays, team);
  }
  return team.reserved_bytes();
}

}  // namespace lockstep::cpu
