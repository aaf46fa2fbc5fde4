#include "device/cpu/convolution_blocks.h"

#include <algorithm>

#include "core/layout.h"
#include "core/portable.h"

namespace lockstep::cpu {
namespace {

// A number for each axis along which a convolution is cut. Channels are those within a group, of
// the input for a data gradient and else of the output.
struct BlockIndex {
  Index samples = 0;
  Index rows = 0;
  Index groups = 0;
  Index channels = 0;
};

// An axis that is cut only at multiples of a step.
struct CutAxis {
  Index most_parts() const { return divide_up(extent, step); }

  Part part(Index number, Index parts) const {
    Part range(most_parts(), number, parts);
    range.first *= step;
    range.end = std::min(range.end * step, extent);
    return range;
  }

  Index extent;
  Index step = 1;
};

Index length_of(Part part) { return part.end - part.first; }

class ConvolutionCutter {
 public:
  explicit ConvolutionCutter(const ConvolutionProblem& whole) : whole_(whole) {}

  // Returns how many parts each axis gets, so that the blocks take the least time.
  BlockIndex best_grid(Index most) const {
    BlockIndex best{1, 1, 1, 1};
    double least = cost(best);
    for (Index samples = 1; samples <= std::min(most, whole_.input[0]); ++samples) {
      for (Index rows = 1; rows <= std::min(most / samples, rows_.most_parts()); ++rows) {
        // Channels are cut only in blocks of one group, so that a block's channels are adjacent.
        const Index room = most / samples / rows;
        const Index groups = std::min(room, groups_.most_parts());
        const Index channels =
            groups == groups_.extent ? std::min(room / groups, channels_.most_parts()) : 1;
        const BlockIndex grid{samples, rows, groups, channels};
        if (const double time = cost(grid); time < least) {
          least = time;
          best = grid;
        }
      }
    }
    return best;
  }

  BlockIndex grid_within(BlockLimits limits) const {
    const Index weight_parts = divide_up(whole_.weights.count(), limits.weights);
    const Index groups = std::min(weight_parts, groups_.most_parts());
    const Index channels = groups == groups_.extent
                               ? std::min(divide_up(weight_parts, groups), channels_.most_parts())
                               : 1;
    const ConvolutionProblem part = block({}, {1, 1, groups, channels}).problem;
    const Index sample = part.input.count(1) + part.output.count(1);
    const Index rows = std::min(divide_up(sample, limits.sample), rows_.most_parts());
    const Index samples_of_block = rows > 1 ? 1 : std::max<Index>(limits.maps / sample, 1);
    return {divide_up(whole_.input[0], samples_of_block), rows, groups, channels};
  }

  std::vector<ConvolutionBlock> blocks(const BlockIndex& grid) const {
    std::vector<ConvolutionBlock> all;
    for (BlockIndex at; at.samples < grid.samples; ++at.samples) {
      for (at.rows = 0; at.rows < grid.rows; ++at.rows) {
        for (at.groups = 0; at.groups < grid.groups; ++at.groups) {
          for (at.channels = 0; at.channels < grid.channels; ++at.channels)
            all.push_back(block(at, grid));
        }
      }
    }
    return all;
  }

 private:
  ConvolutionBlock block(const BlockIndex& at, const BlockIndex& grid) const {
    const Part samples(whole_.input[0], at.samples, grid.samples);
    const Part groups = groups_.part(at.groups, grid.groups);
    const Part channels = channels_.part(at.channels, grid.channels);
    const Part inputs = writes_input_ ? channels : Part(group_inputs_, 0, 1);
    const Part outputs = writes_input_ ? Part(group_outputs_, 0, 1) : channels;
    const auto [input_rows, output_rows] = rows(at.rows, grid.rows);

    const auto cut = [&](Shape& shape, Part own, Part rows) {
      const Index first_channel = groups.first * (shape[1] / groups_.extent) + own.first;
      const Index start = (samples.first * shape[2] + rows.first) * shape.count(3) * shape[1];
      shape = Shape{length_of(samples), length_of(groups) * length_of(own), length_of(rows)}.joined(
          shape.slice(3, shape.rank()));
      return start + first_channel;
    };
    ConvolutionBlock block{.problem = whole_, .pad_after = whole_.pad};
    ConvolutionProblem& problem = block.problem;
    block.input_start = cut(problem.input, inputs, input_rows);
    block.output_start = cut(problem.output, outputs, output_rows);
    problem.weights = whole_.weights.with(0, problem.output[1]).with(1, length_of(inputs));
    block.weights_start =
        (groups.first * group_outputs_ + outputs.first) * whole_.weights.count(1) + inputs.first;
    problem.pad[0] = input_rows.first - window_start(output_rows.first);
    if (at.rows < grid.rows - 1)
      block.pad_after[0] = std::max<Index>(window_end(output_rows.end - 1) - input_rows.end, 0);
    if (whole_.pass == ConvolutionPass::WeightGradient)
      block.term = at.samples * grid.rows + at.rows;
    return block;
  }

  Index window_start(Index output_row) const { return output_row * stride_ - whole_.pad[0]; }
  Index window_end(Index output_row) const { return window_start(output_row) + reach_; }

  // Returns the rows of the input and of the output. Those that are read overlap the next block's.
  std::pair<Part, Part> rows(Index number, Index parts) const {
    Part input(whole_.input[2], 0, 1);
    Part output(whole_.output[2], 0, 1);
    const Part own = rows_.part(number, parts);
    if (number > 0) {
      input.first =
          writes_input_ ? own.first * stride_ : std::max<Index>(window_start(own.first), 0);
      output.first = writes_input_ ? windows_that_end_by(input.first) : own.first;
    }
    if (number < parts - 1) {
      input.end = writes_input_ ? own.end * stride_ : std::min(window_end(own.end - 1), input.end);
      output.end = writes_input_
                       ? std::min(divide_up(input.end + whole_.pad[0], stride_), output.end)
                       : own.end;
    }
    return {input, output};
  }

  Index windows_that_end_by(Index input_row) const {
    return divide_up(std::max<Index>(input_row + 1 - window_end(0), 0), stride_);
  }

  // Estimates the time of the first block, which is the largest, in multiply-adds.
  double cost(const BlockIndex& grid) const {
    constexpr double kToPackWeight = 32;
    constexpr double kToAddTerm = 16;
    constexpr double kToVisitElement = 4;
    constexpr double kToCopyElement = 12;
    constexpr double kToCopyFromPixel = 400;  // If a copy takes only some of its channels.
    const double to_multiply = group_outputs_ < 16 ? 4 : 1;  // Narrow groups fill no vector.
    const ConvolutionProblem first = block({}, grid).problem;
    const auto to_move = [&](const Shape& part, const Shape& whole) {
      double each = kToVisitElement;
      if (!is_contiguous(part, whole)) each += kToCopyElement;
      if (part[1] < whole[1]) each += kToCopyFromPixel / static_cast<double>(part[1]);
      return each * static_cast<double>(part.count());
    };
    const auto pixels = static_cast<double>(first.output[0] * length_of(rows_.part(0, grid.rows)) *
                                            first.output.count(3));
    const bool adds =
        whole_.pass == ConvolutionPass::WeightGradient && grid.samples * grid.rows > 1;
    return static_cast<double>(first.weights.count()) *
               (pixels * to_multiply + kToPackWeight + (adds ? kToAddTerm : 0)) +
           to_move(first.input, whole_.input) + to_move(first.output, whole_.output);
  }

  const ConvolutionProblem& whole_;
  bool writes_input_ = whole_.pass == ConvolutionPass::DataGradient;
  Index stride_ = whole_.stride[0];
  Index reach_ = (whole_.weights[2] - 1) * whole_.dilation[0] + 1;
  Index group_inputs_ = whole_.weights[1];
  Index group_outputs_ = whole_.output[1] / whole_.groups();
  // The channels in a cache line, which also fill the widest vector.
  Index line_ = 64 / size_of(storage_of(whole_.precision));

  // Rows count in strides. They stay whole if a window may lie wholly in the pad.
  Index strides_ = std::min(whole_.output[2], divide_up(whole_.input[2], stride_));
  CutAxis rows_{strides_, whole_.pad[0] < reach_ ? 1 : strides_};
  CutAxis groups_{whole_.groups(), divide_up(line_, std::min(group_inputs_, group_outputs_))};
  CutAxis channels_{writes_input_ ? group_inputs_ : group_outputs_, line_};
};

}  // namespace

std::vector<ConvolutionBlock> blocks_of(const ConvolutionProblem& problem, int most) {
  const ConvolutionCutter cutter(problem);
  return cutter.blocks(cutter.best_grid(most));
}

std::vector<ConvolutionBlock> blocks_within(const ConvolutionProblem& problem, BlockLimits limits) {
  const ConvolutionCutter cutter(problem);
  std::vector<ConvolutionBlock> blocks = cutter.blocks(cutter.grid_within(limits));
  std::ranges::stable_sort(blocks, {}, &ConvolutionBlock::weights_start);
  return blocks;
}

bool is_contiguous(const Shape& block, const Shape& whole) {
  return block[1] == whole[1] && (block[0] == 1 || block[2] == whole[2]);
}

}  // namespace lockstep::cpu
