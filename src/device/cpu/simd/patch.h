// Rectangles of pixels that may hang over the edge of an image.
#pragma once

#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/team.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

struct Images {
  float* data;
  Index batch;
  Index height;
  Index width;
  Index channels;
};

inline Images input_of(const Convolution& problem, const Arrays& arrays) {
  return {arrays.input, problem.batch, problem.y.input, problem.x.input, problem.inputs};
}

inline Images output_of(const Convolution& problem, const Arrays& arrays) {
  return {arrays.output, problem.batch, problem.y.output, problem.x.output, problem.outputs};
}

// The end of an epilogue.
[[gnu::always_inline]] inline Vector activated(const Epilogue& epilogue, Vector value) {
  if (!epilogue.relu) return value;
  const Vector ceiling = epilogue.ceiling - Vector{};
  const Vector zero = in_register(Vector{});  // GCC would compare and mask with a constant.
  value = value < zero ? zero : value;
  return value > ceiling ? ceiling : value;
}

// Hands a finished block of the output to the block epilogue, if there is one.
inline void finish_block(const Arrays& arrays, int share, Range pixels, Range channels) {
  if (arrays.block_epilogue == nullptr || pixels.count == 0) return;
  arrays.block_epilogue->finish(share, {pixels.first, pixels.end()},
                                {channels.first, channels.end()});
}

template <int Height, int Width>
struct Patch {
  // `outside` stands for each pixel beyond the edge: zeros to read, or a place to discard writes.
  [[gnu::always_inline]] Patch(const Images& images, Index image, Index top, Index left,
                               float* outside) {
    const auto [data, batch, height, width, channels] = images;
    const Index corner = ((image * height + top) * width + left) * channels;
    LOCKSTEP_UNROLLED for (int i = 0; i < Height; ++i) {
      const std::uint64_t columns = top + i >= 0 && top + i < height ? width : 0;
      LOCKSTEP_UNROLLED for (int j = 0; j < Width; ++j) {
        const bool inside = static_cast<std::uint64_t>(left + j) < columns;
        pixels[i][j] = inside ? data + (corner + (i * width + j) * channels) : outside;
      }
    }
  }

  float* pixels[Height][Width];
};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
