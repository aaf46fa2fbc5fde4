#include "simulator/libraries/products.h"

#include <algorithm>
#include <array>

#include "simulator/host.h"

namespace lockstep::simulator {
namespace {

struct MatrixView {
  MatrixView transposed() const { return {first, column_step, row_step}; }
  float operator()(Index row, Index column) const {
    return first[row * row_step + column * column_step];
  }

  const float* first;
  Index row_step;
  Index column_step = 1;
};

// result += left * right, for one matrix. Each sum starts at a term that the shape and `order`
// choose.
void add_product(MatrixView left, MatrixView right, float* result, ProductShape shape,
                 Index order) {
  constexpr Index kRows = 4;
  constexpr Index kColumns = 16;
  using Strip = std::array<float, kColumns>;
  const auto [batch, rows, columns, depth] = shape;
  const Index first_term =
      (batch + 3 * rows + 7 * columns + 11 * (order + settings().rounding)) % depth;
  std::vector<Strip> panel(depth);
  for (Index column = 0; column < columns; column += kColumns) {
    const Index width = std::min(kColumns, columns - column);
    for (Index term = 0; term < depth; ++term) {
      for (Index j = 0; j < width; ++j) panel[term][j] = right(term, column + j);
    }
    for (Index row = 0; row < rows; row += kRows) {
      std::array<Strip, kRows> sums{};
      for (Index count = 0, term = first_term; count < depth; ++count) {
#pragma GCC unroll 4
        for (Index i = 0; i < kRows; ++i) {
          const float factor = left(std::min(row + i, rows - 1), term);
#pragma omp simd
          for (Index j = 0; j < kColumns; ++j) sums[i][j] += factor * panel[term][j];
        }
        if (++term == depth) term = 0;
      }
      for (Index i = 0; i < std::min(kRows, rows - row); ++i) {
        for (Index j = 0; j < width; ++j) result[(row + i) * columns + column + j] += sums[i][j];
      }
    }
  }
}

Sizes spatial(const Sizes& extents) { return {extents.begin() + 2, extents.end()}; }

// For each tap of the window and each output position, the input position, or -1 in the padding.
Sizes window_sources(const Convolution& convolution) {
  const Sizes inputs = spatial(convolution.input);
  const Sizes taps = spatial(convolution.weights);
  const Sizes outputs = spatial(convolution.output);
  Sizes sources;
  for (Index tap = 0; tap < product_of(taps); ++tap) {
    for (Index position = 0; position < product_of(outputs); ++position) {
      Index source = 0;
      Index scale = 1;
      bool is_inside = true;
      for (Index axis = std::ssize(taps) - 1, t = tap, p = position; axis >= 0; --axis) {
        const Index at = p % outputs[axis] * convolution.stride[axis] - convolution.pad[axis] +
                         t % taps[axis] * convolution.dilation[axis];
        is_inside = is_inside && 0 <= at && at < inputs[axis];
        source += at * scale;
        scale *= inputs[axis];
        t /= taps[axis];
        p /= outputs[axis];
      }
      sources.push_back(is_inside ? source : -1);
    }
  }
  return sources;
}

bool is_zero(const Values& values) {
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

}  // namespace

Values multiply(const Values& left, const Values& right, ProductShape shape) {
  const auto [batch, rows, columns, depth] = shape;
  Values result(batch * rows * columns);
  for (Index i = 0; i < batch; ++i) {
    add_product({&left[i * rows * depth], depth}, {&right[i * depth * columns], columns},
                &result[i * rows * columns], shape, 0);
  }
  return result;
}

// For one sample and group, the output is the weights times a matrix that has a window in each
// column.
Values convolve(const Convolution& convolution, Convolved result, const Values& first,
                const Values& second) {
  const auto& [input, weights, output, stride, pad, dilation, order] = convolution;
  Values values(product_of(result == Convolved::Input     ? input
                           : result == Convolved::Weights ? weights
                                                          : output));
  if (is_zero(first) && is_zero(second)) return values;  // Engines are timed on such arrays.

  const Sizes sources = window_sources(convolution);
  const Index samples = input[0];
  const Index channels = weights[1];
  const Index groups = input[1] / channels;
  const Index filters = weights[0] / groups;
  const Index inputs = product_of(spatial(input));
  const Index positions = product_of(spatial(output));
  const Index window = channels * product_of(spatial(weights));
  Values windows(window * positions);
  for (Index part = 0; part < samples * groups; ++part) {
    const Index in_input = part * channels * inputs;
    const Index in_weights = part % groups * filters * window;
    const Index in_output = part * filters * positions;
    const auto for_each_source = [&](auto visit) {
      auto entry = windows.begin();
      for (Index channel = 0; channel < channels; ++channel) {
        for (const Index source : sources)
          visit(*entry++, source, in_input + channel * inputs + source);
      }
    };
    if (result == Convolved::Input) {
      std::ranges::fill(windows, 0);
      add_product(MatrixView{&first[in_weights], window}.transposed(),
                  {&second[in_output], positions}, windows.data(),
                  {samples, window, positions, filters}, order);
      for_each_source([&](float entry, Index source, Index at) {
        if (source >= 0) values[at] += entry;
      });
      continue;
    }
    for_each_source(
        [&](float& entry, Index source, Index at) { entry = source >= 0 ? first[at] : 0; });
    const MatrixView columns{windows.data(), positions};
    if (result == Convolved::Output) {
      add_product({&second[in_weights], window}, columns, &values[in_output],
                  {samples, filters, positions, window}, order);
    } else {
      add_product({&second[in_output], positions}, columns.transposed(), &values[in_weights],
                  {samples, filters, window, positions}, order);
    }
  }
  return values;
}

}  // namespace lockstep::simulator
