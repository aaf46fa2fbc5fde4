// Convolution as a product of the weights with the windows, which tables of offsets find in the
// input. The rows of all images are numbered through, and taken a block at a time.
#include "device/cpu/simd/grid.h"
#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/product.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

// Returns the rows of the output in a block. Weights that stay in the cache leave room for two
// small blocks, and others need a large one to be worth fetching.
Index rows_per_block(const Convolution& problem) {
  const auto& [pass, batch, inputs, outputs, y, x, groups] = problem;
  const bool cached = inputs * outputs * y.window * x.window <= (32 << 10);
  const Index pixels = cached ? std::clamp<Index>((8 << 10) / (inputs + outputs), 64, 256) : 128;
  return std::max<Index>(pixels / x.output, 1);
}

// For the block after `rows`, of which `rows_per_image` make an image.
Lookahead next_block(const Convolution& problem, const Arrays& arrays, Range rows,
                     Index rows_per_image, Index steps, bool all_outputs) {
  Lookahead lookahead(rows_per_image, steps);
  if (maps_stay_in_cache(problem)) return lookahead;
  const Index overlap = problem.y.window - problem.y.stride;
  if (overlap >= 0)
    lookahead.add(input_of(problem, arrays), rows.next(), overlap,
                  problem.pass == ConvolutionPass::DataGradient);
  if (all_outputs)
    lookahead.add(output_of(problem, arrays), rows.next(), 0,
                  problem.pass == ConvolutionPass::Forward);
  return lookahead;
}

// The windows of a block of output rows. If `copies`, they lie in a copy with the pad filled in.
class Windows {
 public:
  Windows(const Convolution& problem, bool copies, Team& team)
      : problem_(problem),
        copies_(copies),
        skip_(copies && problem.x.window == 1 && problem.x.pad == 0 ? problem.x.stride : 1),
        pixel_step_(copies && problem.inputs % 64 == 0 ? spread(problem.inputs) : problem.inputs),
        row_step_((divide_up(problem.x.input, skip_) + 2 * problem.x.pad) * pixel_step_),
        height_(problem.y.input + 2 * problem.y.pad),
        reach_((problem.y.window - 1) * problem.y.dilation + 1) {
    const Index rows = rows_per_block(problem);
    const Index images = std::min(divide_up(rows - 1, problem.y.output) + 1, problem.batch);
    padded_ =
        team.reserve_each(copies ? (rows * problem.y.stride + images * reach_) * row_step_ : 0);
    origins_ = team.reserve_each<Index>(rows * problem.x.output);
    elements_ = team.reserve_each<Index>(size());
  }

  Index size() const { return problem_.y.window * problem_.x.window * problem_.inputs; }

  // The offsets within a window, in the order of the weights.
  const Index* elements(int thread) const {
    const auto& [pass, batch, inputs, outputs, y, x, groups] = problem_;
    Index* offset = elements_[thread];
    for (Index i = 0; i < y.window; ++i) {
      for (Index j = 0; j < x.window; ++j) {
        const Index tap = i * y.dilation * row_step_ + j * x.dilation * pixel_step_;
        for (Index channel = 0; channel < inputs; ++channel) *offset++ = tap + channel;
      }
    }
    return elements_[thread];
  }

  // The offset of each pixel's window from the address that gather() returns.
  const Index* origins(int thread, Range rows) const {
    const Index width = problem_.x.output, step = problem_.x.stride / skip_ * pixel_step_;
    const Index first = top(rows.first);
    for (Index row = 0; row < rows.count; ++row) {
      const Index start = (top(rows.first + row) - first) * row_step_;
      Index* const offsets = origins_[thread] + row * width;
      for (Index j = 0; j < width; ++j) offsets[j] = start + j * step;
    }
    return origins_[thread];
  }

  const float* gather(int thread, Range rows, const float* input) const {
    const Index first = top(rows.first);
    if (!copies_) return input + first * row_step_;
    for (Index row = rows.first, next = first; row < rows.end(); ++row) {
      const Index start = top(row);
      for (next = std::max(next, start); next < start + reach_; ++next) {
        copy_row(input, next, padded_[thread] + (next - first) * row_step_);
      }
    }
    return padded_[thread];
  }

 private:
  // The padded row at which the windows of an output row start.
  Index top(Index row) const {
    return row / problem_.y.output * height_ + row % problem_.y.output * problem_.y.stride;
  }

  void copy_row(const float* input, Index padded_row, float* to) const {
    const auto& [pass, batch, inputs, outputs, y, x, groups] = problem_;
    const Index row = padded_row % height_ - y.pad;
    if (row < 0 || row >= y.input) return clear(to, row_step_);
    const float* from = input + (padded_row / height_ * y.input + row) * x.input * inputs;
    const Index margin = x.pad * pixel_step_;
    clear(to, margin);
    clear(to + row_step_ - margin, margin);
    if (pixel_step_ == inputs && skip_ == 1) return copy(from, x.input * inputs, to + margin);
    for (Index j = 0; j * skip_ < x.input; ++j) {
      copy(from + j * skip_ * inputs, inputs, to + margin + j * pixel_step_);
    }
  }

  const Convolution& problem_;
  bool copies_;
  Index skip_;  // The copy leaves out pixels that no window covers.
  Index pixel_step_;
  Index row_step_;
  Index height_;
  Index reach_;
  Scratch<float> padded_;
  Scratch<Index> origins_;
  Scratch<Index> elements_;
};

void direct_forward(const Convolution& problem, const Arrays& arrays, Team& team) {
  const Index width = problem.x.output;
  const Index block_rows = rows_per_block(problem);
  const Windows windows(problem, problem.y.pad > 0 || problem.x.pad > 0, team);
  const Index depth = windows.size();
  const Grid grid(team.threads(), problem.batch * problem.y.output, width, problem.outputs, depth,
                  arrays.are_packed ? kPanelColumns : Grid::kUsualUnit, arrays.are_packed);
  const auto own_weights =
      team.reserve_each(arrays.are_packed ? 0 : packed_size(depth, grid.most_columns()));
  const auto pixels = team.reserve_each<Index>(block_rows * width);
  for (Index round = 0; round < grid.rounds(); ++round) {
    grid.run(team, round, [&](int thread, const Grid::Cell& cell) {
      const auto weights_of = [&](Range columns) { return arrays.weights + columns.first * depth; };
      if (!arrays.are_packed)
        pack(weights_of(cell.columns), depth, 1, cell.columns.count, depth, own_weights[thread]);
      const Index* elements = windows.elements(thread);
      multiples(problem.outputs, block_rows * width, pixels[thread]);
      const auto compute = [&](Range rows, Range columns) {
        Lookahead lookahead = next_block(problem, arrays, rows, problem.y.output,
                                         product_steps(rows.count * width, columns.count, depth),
                                         columns.count == problem.outputs);
        const Index offset = rows.first * width * problem.outputs;
        multiply({.rows = rows.count * width,
                  .columns = columns.count,
                  .depth = depth,
                  .left = windows.gather(thread, rows, arrays.input),
                  .left_rows = windows.origins(thread, rows),
                  .left_depths = elements,
                  .right = arrays.are_packed ? weights_of(columns) : own_weights[thread],
                  .result = arrays.output + offset + columns.first,
                  .result_rows = pixels[thread],
                  .epilogue = arrays.epilogue.from(offset, columns.first)},
                 lookahead);
        finish_block(arrays, thread, {rows.first * width, rows.count * width}, columns);
      };
      arrays.are_packed ? grid.take_tiles(team, thread, round, block_rows, compute)
                        : grid.take_blocks(team, thread, round, block_rows, false, compute);
    });
  }
}

// Each part of the rows sums its own transposed gradient.
void direct_weight_gradient(const Convolution& problem, const Arrays& arrays, Team& team) {
  const Index width = problem.x.output;
  const Index block_rows = rows_per_block(problem);
  const Windows windows(problem, true, team);
  const Index size = windows.size();
  const Grid grid(team.threads(), problem.batch * problem.y.output, width, problem.outputs, size);
  const Index step = spread(grid.most_columns_of_round());
  const auto sums = team.reserve(grid.row_parts(), size * step);
  const auto sum_rows = team.reserve_each<Index>(size);
  const auto gradients = team.reserve_each(packed_size(block_rows * width, grid.most_columns()));
  for (Index round = 0; round < grid.rounds(); ++round) {
    const Range outputs = grid.columns_of(round);
    grid.run(team, round, [&](int thread, const Grid::Cell& cell) {
      const Range columns = cell.columns;
      const Index* elements = windows.elements(thread);
      multiples(step, size, sum_rows[thread]);
      cell.rows.for_each_block(block_rows, [&](Range rows) {
        pack(arrays.output + rows.first * width * problem.outputs + columns.first,
             rows.count * width, problem.outputs, columns.count, 1, gradients[thread]);
        Lookahead lookahead = next_block(problem, arrays, rows, problem.y.output,
                                         product_steps(size, columns.count, rows.count * width),
                                         columns.count == problem.outputs);
        multiply({.rows = size,
                  .columns = columns.count,
                  .depth = rows.count * width,
                  .left = windows.gather(thread, rows, arrays.input),
                  .left_rows = elements,
                  .left_depths = windows.origins(thread, rows),
                  .right = gradients[thread],
                  .result = sums[cell.row_part] + (columns.first - outputs.first),
                  .result_rows = sum_rows[thread],
                  .adds = rows.first > cell.rows.first},
                 lookahead);
      });
    });
    team.run([&](int thread) {
      const Range mine = Range{0, size}.part(thread, team.threads(), kLine);
      for (Index part = 1; part < grid.row_parts(); ++part) {
        for (Index i = mine.first; i < mine.end(); ++i) {
          const float* term = sums[part] + i * step;
          float* total = sums[0] + i * step;
          for (Index j = 0; j < outputs.count; ++j) total[j] += term[j];
        }
      }
      transpose(sums[0] + mine.first * step, mine.count, step, outputs.count,
                arrays.weights + outputs.first * size + mine.first, size);
    });
  }
}

// Each output adds to a segment of its window at a time, so strides and pads waste no arithmetic. A
// thread owns rows of the input, and takes the outputs that reach them.
void direct_data_gradient(const Convolution& problem, const Arrays& arrays, Team& team) {
  const ConvolutionAxis y = problem.y, x = problem.x;
  const Index inputs = problem.inputs, outputs = problem.outputs;
  // A segment is a run of the window whose pixels are adjacent.
  const Index segments_per_row = x.dilation == 1 ? 1 : x.window;
  const Index segments = y.window * segments_per_row;
  const Index columns = x.window / segments_per_row * inputs;
  const Index row_size = x.input * inputs;
  const Index row_step = row_size + 2 * x.pad * inputs;
  const Index block_rows = rows_per_block(problem) * y.stride;
  const bool adds = y.window * x.window * y.stride * x.stride > 1;
  const auto weights = team.reserve(segments, packed_size(outputs, columns));
  const auto padded = team.reserve_each(x.pad > 0 ? block_rows * row_step : 0);
  const auto channels = team.reserve_each<Index>(outputs);
  const auto sources = team.reserve_each<Index>(block_rows * x.output);
  const auto targets = team.reserve_each<Index>(block_rows * x.output);
  team.run([&](int thread) {
    const Index parts = std::clamp<Index>(columns / 128, 1, team.threads());
    for (Index job = thread; job < segments * parts; job += team.threads()) {
      const Range mine = Range{0, columns}.part(job % parts, parts, kPanelVectors * kWidth * 2);
      pack(arrays.weights + job / parts * columns + mine.first, outputs, segments * columns,
           mine.count, 1, weights[job / parts] + mine.first * outputs);
    }
  });
  team.run([&](int thread) {
    multiples(1, outputs, channels[thread]);
    team.take_blocks(thread, {0, problem.batch * y.input}, block_rows, [&](Range rows) {
      float* const gradient = arrays.input + rows.first * row_size;
      float* const sums = x.pad > 0 ? padded[thread] : gradient;
      Lookahead lookahead = next_block(
          problem, arrays, rows, y.input,
          segments * product_steps(divide_up(rows.count, y.stride) * x.output, columns, outputs),
          true);
      if (adds) clear(sums, rows.count * row_step);
      for (Index segment = 0; segment < segments; ++segment) {
        Index pixels = 0;
        for (Index row = rows.first; row < rows.end(); ++row) {
          const Index top = row % y.input + y.pad - segment / segments_per_row * y.dilation;
          if (top < 0 || top % y.stride != 0 || top / y.stride >= y.output) continue;
          const Index source = (row / y.input * y.output + top / y.stride) * x.output;
          for (Index j = 0; j < x.output; ++j, ++pixels) {
            sources[thread][pixels] = (source + j) * outputs;
            targets[thread][pixels] = (row - rows.first) * row_step + j * x.stride * inputs;
          }
        }
        if (pixels == 0) continue;
        multiply({.rows = pixels,
                  .columns = columns,
                  .depth = outputs,
                  .left = arrays.output,
                  .left_rows = sources[thread],
                  .left_depths = channels[thread],
                  .right = weights[segment],
                  .result = sums + segment % segments_per_row * x.dilation * inputs,
                  .result_rows = targets[thread],
                  .adds = adds},
                 lookahead);
      }
      for (Index row = 0; x.pad > 0 && row < rows.count; ++row) {
        copy(sums + row * row_step + x.pad * inputs, row_size, gradient + row * row_size);
      }
    });
  });
}

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
Index convolve_directly<LOCKSTEP_SIMD_WIDTH>(const Convolution& problem, const Arrays& arrays,
                                             int threads, void* workspace) {
  using namespace LOCKSTEP_SIMD;
  Team team(threads, workspace);
  switch (problem.pass) {
    case ConvolutionPass::Forward: direct_forward(problem, arrays, team); break;
    case ConvolutionPass::DataGradient: direct_data_gradient(problem, arrays, team); break;
    case ConvolutionPass::WeightGradient: direct_weight_gradient(problem, arrays, team); break;
  }
  return team.reserved_bytes();
}

template <>
Index pack_for_direct<LOCKSTEP_SIMD_WIDTH>(const Convolution& problem, Packing packing,
                                           const float* weights, float* copy) {
  using namespace LOCKSTEP_SIMD;
  const Index depth = problem.y.window * problem.x.window * problem.inputs;
  const bool by_rows = packing == Packing::InputsFirst;
  if (copy != nullptr)
    pack(weights, depth, by_rows ? problem.outputs : 1, problem.outputs, by_rows ? 1 : depth, copy);
  return packed_size(depth, problem.outputs);
}

}  // namespace lockstep::cpu
