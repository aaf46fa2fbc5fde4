// Winograd's convolution: blocks of tiles are transformed, go through a matrix product over the
// channels at each pair of points, and are transformed back.
#include <memory>
#include <utility>

#include "device/cpu/simd/grid.h"
#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/patch.h"
#include "device/cpu/simd/product.h"
#include "device/cpu/simd/winograd_transforms.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

// The tiles that are transformed at a time.
constexpr Index kTilesOfMaps = 24;
constexpr Index kTilesOfWeightGradient = 48;

// A matrix for each pair of points.
struct Spectrum {
  float* at(int i, int j) const { return data + (i * kSide + j) * step; }
  float* operator[](int point) const { return data + point * step; }
  Spectrum operator+(Index offset) const { return {data + offset, step}; }

  float* data;
  Index step;
};

struct Spectra {
  Spectra(Team& team, Index count, Index matrix_size)
      : step(spread(matrix_size)), scratch(team.reserve(count, kPoints * step)) {}

  Spectrum operator[](Index number) const { return {scratch[number], step}; }

  Index step;
  Scratch<float> scratch;
};

// The tiles of all images, numbered through.
template <int Tile>
struct Tiling {
  Tiling(const Images& source_images, const Images& result_images, Index y_pad, Index x_pad)
      : source(source_images),
        result(result_images),
        top_pad(y_pad),
        left_pad(x_pad),
        down(divide_up(result.height, Tile)),
        across(divide_up(result.width, Tile)) {}

  // Visits the place in the range, the image, and the corner in the result.
  template <class Visit>
  [[gnu::always_inline]] void for_each(Range tiles, const Visit& visit) const {
    Index image = tiles.first / across / down;
    Index i = tiles.first / across % down;
    Index j = tiles.first % across;
    for (Index tile = 0; tile < tiles.count; ++tile) {
      visit(tile, image, i * Tile, j * Tile);
      if (++j == across) j = 0, ++i;
      if (i == down) i = 0, ++image;
    }
  }

  // Visits the pixels of the result that the tiles cover, in runs that are as long as can be.
  template <class Visit>
  void for_each_run(Range tiles, const Visit& visit) const {
    Range run{0, 0};
    for (Index tile = tiles.first, count = 0; tile < tiles.end(); tile += count) {
      count = std::min(across - tile % across, tiles.end() - tile);
      const Index top = tile / across % down * Tile, left = tile % across * Tile;
      for (Index y = top; y < std::min(top + Tile, result.height); ++y) {
        const Index first = (tile / across / down * result.height + y) * result.width + left;
        if (first != run.end()) visit(std::exchange(run, {first, 0}));
        run.count += std::min(count * Tile, result.width - left);
      }
    }
    visit(run);
  }

  [[gnu::noinline, gnu::flatten]] void expand(Range tiles, float* zeros, Spectrum to,
                                              Index row_step) const {
    for_each(tiles, [&](Index tile, Index image, Index top, Index left) {
      const Patch<kSide, kSide> patch(source, image, top - top_pad, left - left_pad, zeros);
      for_each_vector(source.channels, [&](Index channel) {
        const Spectrum place = to + (tile * row_step + channel);
        transform<InputTransform>(
            [&](int i, int j) { return load(patch.pixels[i][j] + channel); },
            [&](int i, int j, Vector value) { store(place.at(i, j), value); });
      });
    });
  }

  [[gnu::noinline, gnu::flatten]] void collect(Range tiles, Range columns, Spectrum from,
                                               Index row_step, const Epilogue epilogue,
                                               float* discarded) const {
    for_each(tiles, [&](Index tile, Index image, Index top, Index left) {
      const Patch<Tile, Tile> patch(result, image, top, left, discarded);
      for_each_vector(columns.count, [&](Index column) {
        const Spectrum place = from + (tile * row_step + column);
        const Index channel = columns.first + column;
        const Vector bias = epilogue.bias != nullptr ? load(epilogue.bias + channel) : Vector{};
        transform<OutputTransform<Tile>>(
            [&](int i, int j) { return load(place.at(i, j)); },
            [&](int i, int j, Vector value) {
              float* const pixel = patch.pixels[i][j];
              if (epilogue.addend.is_given() && pixel != discarded)
                value += load(epilogue.addend.floats() + (pixel - result.data) + channel);
              store(pixel + channel, activated(epilogue, value + bias));
            });
      });
    });
  }

  // Makes packed right factors of the result's tiles.
  [[gnu::noinline, gnu::flatten]] void evaluate(Range tiles, Range columns, float* zeros,
                                                Spectrum to) const {
    for_each(tiles, [&](Index tile, Index image, Index top, Index left) {
      const Patch<Tile, Tile> patch(result, image, top, left, zeros);
      for_each_panel(columns.count, [&](const Panel& panel) {
        for_each_vector(panel.count, [&](Index column) {
          const Spectrum place = to + (panel.first * tiles.count + tile * panel.step() + column);
          const Index channel = columns.first + panel.first + column;
          transform<FilterTransform<Tile>>(
              [&](int i, int j) { return load(patch.pixels[i][j] + channel); },
              [&](int i, int j, Vector value) { store(place.at(i, j), value); });
        });
      });
    });
  }

  Images source;
  Images result;
  Index top_pad;
  Index left_pad;
  Index down;
  Index across;
};

// Makes one panel of each right factor from weights whose columns are adjacent.
template <int Window>
[[gnu::noinline, gnu::flatten]] void evaluate_weights(const float* weights, Index tap_step,
                                                      Index depth, Index depth_step,
                                                      const Panel& panel, Spectrum to) {
  for (Index k = 0; k < depth; ++k) {
    for_each_vector(panel.count, [&](Index column) {
      const float* window = weights + k * depth_step + column;
      const Spectrum place = to + (panel.first * depth + k * panel.step() + column);
      transform<FilterTransform<Window>>(
          [&](int i, int j) { return load(window + (i * Window + j) * tap_step); },
          [&](int i, int j, Vector value) { store(place.at(i, j), weigh(i, j, value)); });
    });
  }
}

// Transforms the weights of a panel's outputs, which it reads as they are stored.
template <int Window>
void evaluate_outputs(const float* weights, Index depth, const Panel& panel, float* transposed,
                      Spectrum to) {
  const Index size = Window * Window * depth;
  transpose(weights, panel.count, size, size, transposed, panel.step());
  evaluate_weights<Window>(transposed, depth * panel.step(), depth, panel.step(), panel, to);
}

Spectrum packed_spectrum(const Convolution& problem, float* packed) {
  return {packed, spread(packed_size(problem.inputs, problem.outputs))};
}

// The data gradient is a convolution of the output's with the window turned around.
template <int Window>
void winograd_maps(const Convolution& problem, const Arrays& arrays, Team& team) {
  using Tiles = Tiling<kSide + 1 - Window>;
  constexpr Index kTaps = Window * Window;
  const bool forward = problem.pass == ConvolutionPass::Forward;
  const Images input = input_of(problem, arrays), output = output_of(problem, arrays);
  const Tiles tiling =
      forward ? Tiles(input, output, problem.y.pad, problem.x.pad)
              : Tiles(output, input, Window - 1 - problem.y.pad, Window - 1 - problem.x.pad);
  const Index depth = tiling.source.channels;
  const Grid grid(team.threads(), problem.batch * tiling.down * tiling.across, 1,
                  tiling.result.channels, kPoints * depth,
                  arrays.are_packed ? kPanelColumns : Grid::kUsualUnit);
  const Index block = kTilesOfMaps;
  const Index patch_step = round_up(depth, kWidth);
  const Index tile_step = round_up(grid.most_columns(), kWidth);
  const Spectra own_weights(team, arrays.are_packed ? 0 : team.threads(),
                            packed_size(depth, grid.most_columns()));
  const Spectra patches(team, team.threads(), block * patch_step);
  const Spectra results(team, team.threads(), block * tile_step);
  const auto transposed = team.reserve_each(arrays.are_packed ? 0 : kTaps * depth * kPanelColumns);
  const auto zeros = team.reserve_each(depth);
  const auto discarded = team.reserve_each(tiling.result.channels);
  const auto tables = team.reserve_each<Index>(2 * block + depth);
  for (Index round = 0; round < grid.rounds(); ++round) {
    grid.run(team, round, [&](int thread, const Grid::Cell& cell) {
      for_each_panel(arrays.are_packed ? 0 : cell.columns.count, [&](const Panel& panel) {
        const Index first = cell.columns.first + panel.first;
        if (forward) {
          evaluate_outputs<Window>(arrays.weights + first * kTaps * depth, depth, panel,
                                   transposed[thread], own_weights[thread]);
        } else {
          evaluate_weights<Window>(arrays.weights + (kTaps - 1) * problem.inputs + first,
                                   -problem.inputs, depth, kTaps * problem.inputs, panel,
                                   own_weights[thread]);
        }
      });
      clear(zeros[thread], depth);
      Product product{.depth = depth,
                      .left_rows = multiples(patch_step, block, tables[thread]),
                      .left_depths = multiples(1, depth, tables[thread] + 2 * block),
                      .result_rows = multiples(tile_step, block, tables[thread] + block)};
      grid.take_blocks(
          team, thread, round, block, arrays.are_packed, [&](Range tiles, Range columns) {
            const Spectrum weights =
                arrays.are_packed ? packed_spectrum(problem, arrays.weights) + columns.first * depth
                                  : own_weights[thread];
            product.columns = columns.count;
            tiling.expand(tiles, zeros[thread], patches[thread], patch_step);
            product.rows = tiles.count;
            Lookahead lookahead(tiling.down * tiling.across,
                                kPoints * product_steps(product.rows, product.columns, depth));
            lookahead.add(tiling.source, tiles.next(), kSide - 1, false);
            if (columns.count == tiling.result.channels)
              lookahead.add(tiling.result, tiles, kSide - 2, true);
            for (int point = 0; point < kPoints; ++point) {
              product.left = patches[thread][point];
              product.right = weights[point];
              product.result = results[thread][point];
              multiply(product, lookahead);
            }
            tiling.collect(tiles, columns, results[thread], tile_step, arrays.epilogue,
                           discarded[thread]);
            tiling.for_each_run(
                tiles, [&](Range pixels) { finish_block(arrays, thread, pixels, columns); });
          });
    });
  }
}

// Adds up the parts of one input channel's gradient, and writes a row of it for each tap.
template <int Window>
[[gnu::noinline, gnu::flatten]] void collect_weights(const Spectra& sums, Index parts, Index offset,
                                                     Index columns, float* to, Index tap_step) {
  for (Index part = 1; part < parts; ++part) {
    for (int point = 0; point < kPoints; ++point) {
      const float* term = sums[part][point] + offset;
      float* total = sums[0][point] + offset;
      for (Index j = 0; j < columns; ++j) total[j] += term[j];
    }
  }
  for_each_vector(columns, [&](Index column) {
    const Spectrum place = sums[0] + (offset + column);
    transform<OutputTransform<Window>>(
        [&](int i, int j) { return weigh(i, j, load(place.at(i, j))); },
        [&](int i, int j, Vector value) {
          store(to + (i * Window + j) * tap_step + column, value);
        });
  });
}

template <int Window>
void winograd_weight_gradient(const Convolution& problem, const Arrays& arrays, Team& team) {
  constexpr Index kTaps = Window * Window;
  const Tiling<kSide + 1 - Window> tiling(input_of(problem, arrays), output_of(problem, arrays),
                                          problem.y.pad, problem.x.pad);
  const Index inputs = problem.inputs;
  const Grid grid(team.threads(), problem.batch * tiling.down * tiling.across, 1, problem.outputs,
                  kPoints * inputs);
  const Index block = kTilesOfWeightGradient;
  const Index patch_step = inputs % 64 == 0 ? spread(inputs) : round_up(inputs, kWidth);
  const Index sum_step = round_up(grid.most_columns_of_round(), kLine);
  const Spectra sums(team, grid.row_parts(), inputs * sum_step);
  const Spectra patches(team, team.threads(), block * patch_step);
  const Spectra gradients(team, team.threads(), packed_size(block, grid.most_columns()));
  const auto transposed = team.reserve_each(kTaps * spread(kLine * sum_step));
  const auto zeros = team.reserve_each(std::max(inputs, problem.outputs));
  const auto tables = team.reserve_each<Index>(2 * inputs + block);
  for (Index round = 0; round < grid.rounds(); ++round) {
    const Range outputs = grid.columns_of(round);
    grid.run(team, round, [&](int thread, const Grid::Cell& cell) {
      clear(zeros[thread], std::max(inputs, problem.outputs));
      Product product{.rows = inputs,
                      .columns = cell.columns.count,
                      .left_rows = multiples(1, inputs, tables[thread]),
                      .left_depths = multiples(patch_step, block, tables[thread] + 2 * inputs),
                      .result_rows = multiples(sum_step, inputs, tables[thread] + inputs)};
      cell.rows.for_each_block(block, [&](Range tiles) {
        tiling.expand(tiles, zeros[thread], patches[thread], patch_step);
        tiling.evaluate(tiles, cell.columns, zeros[thread], gradients[thread]);
        product.depth = tiles.count;
        Lookahead lookahead(tiling.down * tiling.across,
                            kPoints * product_steps(inputs, product.columns, product.depth));
        lookahead.add(tiling.source, tiles.next(), kSide - 1, false);
        if (cell.columns.count == problem.outputs)
          lookahead.add(tiling.result, tiles.next(), kSide - 2, false);
        for (int point = 0; point < kPoints; ++point) {
          product.left = patches[thread][point];
          product.right = gradients[thread][point];
          product.result = sums[cell.row_part][point] + (cell.columns.first - outputs.first);
          multiply(product, lookahead);
        }
        product.adds = true;
      });
    });
    team.run([&](int thread) {
      const Index tap_step = spread(kLine * sum_step);
      Range{0, inputs}.part(thread, team.threads()).for_each_block(kLine, [&](Range band) {
        for (Index row = 0; row < band.count; ++row) {
          collect_weights<Window>(sums, grid.row_parts(), (band.first + row) * sum_step,
                                  outputs.count, transposed[thread] + row * sum_step, tap_step);
        }
        for (Index tap = 0; tap < kTaps; ++tap) {
          transpose(transposed[thread] + tap * tap_step, band.count, sum_step, outputs.count,
                    arrays.weights + (outputs.first * kTaps + tap) * inputs + band.first,
                    kTaps * inputs);
        }
      });
    });
  }
}

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
Index convolve_winograd<LOCKSTEP_SIMD_WIDTH>(const Convolution& problem, const Arrays& arrays,
                                             int threads, void* workspace) {
  using namespace LOCKSTEP_SIMD;
  Team team(threads, workspace);
  const bool small = problem.x.window == 3;
  if (problem.pass == ConvolutionPass::WeightGradient) {
    (small ? winograd_weight_gradient<3> : winograd_weight_gradient<5>)(problem, arrays, team);
  } else {
    (small ? winograd_maps<3> : winograd_maps<5>)(problem, arrays, team);
  }
  return team.reserved_bytes();
}

template <>
Index pack_for_winograd<LOCKSTEP_SIMD_WIDTH>(const Convolution& problem, Packing /*packing*/,
                                             const float* weights, float* copy) {
  using namespace LOCKSTEP_SIMD;
  const Spectrum spectrum = packed_spectrum(problem, copy);
  if (copy == nullptr) return kPoints * spectrum.step;
  const Index size = problem.y.window * problem.x.window * problem.inputs;
  const auto transposed = std::make_unique_for_overwrite<float[]>(size * kPanelColumns);
  const auto evaluate = problem.x.window == 3 ? evaluate_outputs<3> : evaluate_outputs<5>;
  for_each_panel(problem.outputs, [&](const Panel& panel) {
    evaluate(weights + panel.first * size, problem.inputs, panel, transposed.get(), spectrum);
  });
  return kPoints * spectrum.step;
}

}  // namespace lockstep::cpu
