#include "device/cpu/widened_convolution.h"

#include <algorithm>
#include <map>

#include "device/cpu/block_epilogue.h"
#include "device/cpu/parallel_region.h"

namespace lockstep::cpu {
namespace {

// A problem has the same pad on both sides of an axis. So where a block's rows have more on one
// side, its copy of the input gets that many rows of zeros.
struct WidenedBlock {
  explicit WidenedBlock(ConvolutionBlock cut) : block(std::move(cut)), problem(block.problem) {
    problem.precision = Precision::Fp32;
    problem.pad[0] = std::min(problem.pad[0], block.pad_after[0]);
    const Index before = block.problem.pad[0] - problem.pad[0];
    const Index after = block.pad_after[0] - problem.pad[0];
    problem.input = problem.input.with(2, before + problem.input[2] + after);
    zeros_before = before * problem.input.count(3) * problem.input[1];
  }

  ConvolutionBlock block;
  ConvolutionProblem problem;
  Index zeros_before;
};

class WidenedConvolution final : public Routine, public BlockProducer {
 public:
  WidenedConvolution(const ConvolutionProblem& problem, const ConvolutionArrays& arrays,
                     BlockLimits limits, Planner& planner, int threads, CopyRows* copy)
      : whole_(problem), arrays_(arrays), planner_(planner), threads_(threads), copy_(copy) {
    for (ConvolutionBlock& block : blocks_within(problem, limits))
      blocks_.emplace_back(std::move(block));
    const auto bytes_of = [this](Shape ConvolutionProblem::*array) {
      Index most = 0;
      for (const WidenedBlock& each : blocks_) most = std::max(most, (each.problem.*array).count());
      return round_up(most * size_of(DataType::Float32), kAlignment);
    };
    const Index weight_bytes = bytes_of(&ConvolutionProblem::weights);
    output_offset_ = bytes_of(&ConvolutionProblem::input);
    weights_offset_ = output_offset_ + bytes_of(&ConvolutionProblem::output);
    totals_offset_ = weights_offset_ + weight_bytes;
    const bool has_totals = blocks_.back().block.term > 0 && !arrays.wide.weights;
    inner_offset_ = totals_offset_ + (has_totals ? weight_bytes : 0);
    for (const WidenedBlock& each : blocks_) {
      if (!inners_.contains(each.problem)) inners_[each.problem] = {planner.choose(each.problem)};
    }
    plan_inners({});
  }

  Index workspace_bytes() const override {
    Index most = 0;
    for (const auto& [problem, inner] : inners_)
      most = std::max(most, inner.routine->workspace_bytes());
    return inner_offset_ + most;
  }

  void set_epilogue(const BlockEpilogue& epilogue) override { block_epilogue_ = &epilogue; }

  void enqueue(Stream& stream, void* workspace) override {
    stream.synchronize();
    if (std::exchange(workspace_, workspace) != workspace)
      plan_inners({floats_at(0), floats_at(weights_offset_), floats_at(output_offset_)});
    Index widened_weights = -1;
    for (const WidenedBlock& each : blocks_) {
      const Index weights = each.block.weights_start;
      widen(each, std::exchange(widened_weights, weights) != weights);
      inners_.at(each.problem).routine->enqueue(stream, floats_at(inner_offset_));
      stream.synchronize();
      narrow(each);
    }
  }

 private:
  using enum ConvolutionPass;

  // The FP32 convolution of all blocks of one shape, whose copies lie at the same addresses.
  struct Inner {
    Algorithm algorithm;
    std::unique_ptr<Routine> routine;
  };

  // Runs again once the workspace is known, and whenever it moves.
  void plan_inners(const ConvolutionArrays& copies) {
    for (auto& [problem, inner] : inners_)
      inner.routine = planner_.plan(problem, copies, inner.algorithm, threads_);
  }

  float* floats_at(Index offset) const {
    return reinterpret_cast<float*>(static_cast<std::byte*>(workspace_) + offset);
  }

  TypedPointer typed(void* array, bool is_wide) const {
    return {array, storage_of(whole_.precision, is_wide)};
  }

  // These three describe the copy that widens a block's part of an array. Each row has the channels
  // of a pixel, or of a position in a filter.
  RowCopy input_copy(const WidenedBlock& each) const {
    return widening(typed(arrays_.input, arrays_.wide.input) + each.block.input_start,
                    each.block.problem.input, whole_.input, floats_at(0) + each.zeros_before);
  }
  RowCopy output_copy(const ConvolutionBlock& block) const {
    return widening(typed(arrays_.output, arrays_.wide.output) + block.output_start,
                    block.problem.output, whole_.output, floats_at(output_offset_));
  }
  RowCopy weights_copy(const ConvolutionBlock& block) const {
    return widening(typed(arrays_.weights, arrays_.wide.weights) + block.weights_start,
                    block.problem.weights, whole_.weights, floats_at(weights_offset_));
  }

  RowCopy widening(TypedPointer start, const Shape& part, const Shape& whole, float* copy) const {
    return {part.count() / part[1],
            part[1],
            {start, whole[1]},
            {copy, part[1]},
            storage_of(whole_.precision)};
  }

  static RowCopy reversed(const RowCopy& copy) {
    return {copy.rows, copy.columns, copy.result, copy.source, copy.rounding};
  }

  // Returns the rows that it has copied.
  Span copy_share(const RowCopy& copy, int share) const {
    const Part rows(copy.rows, share, threads_);
    copy_({rows.end - rows.first, copy.columns, copy.source.from(rows.first, 0),
           copy.result.from(rows.first, 0), copy.rounding,
           copy.epilogue.from(rows.first * copy.result.pitch, 0)});
    return {rows.first, rows.end};
  }

  void widen(const WidenedBlock& each, bool has_new_weights) const {
    const ConvolutionBlock& block = each.block;
    std::vector<RowCopy> copies;
    if (whole_.pass != WeightGradient && has_new_weights) copies.push_back(weights_copy(block));
    if (whole_.pass != Forward) copies.push_back(output_copy(block));
    if (whole_.pass != DataGradient) {
      copies.push_back(input_copy(each));
      float* const input = floats_at(0);
      std::fill_n(input, each.zeros_before, 0.0F);
      std::fill(input + each.zeros_before + block.problem.input.count(),
                input + each.problem.input.count(), 0.0F);
    }
    parallel_shares(threads_, [&](int share) {
      for (const RowCopy& copy : copies) copy_share(copy, share);
    });
  }

  void narrow(const WidenedBlock& each) const {
    if (whole_.pass == Forward) return finish_output(each.block);
    const RowCopy copy =
        whole_.pass == DataGradient ? reversed(input_copy(each)) : adding_term(each.block);
    parallel_shares(threads_, [&](int share) { copy_share(copy, share); });
  }

  void finish_output(const ConvolutionBlock& block) const {
    const Index channels = whole_.output[1];
    const Index pixel = block.output_start / channels, channel = block.output_start % channels;
    RowCopy copy = reversed(output_copy(block));
    copy.epilogue = arrays_.epilogue.from(pixel * channels, channel);
    parallel_shares(threads_, [&](int share) {
      const Span rows = copy_share(copy, share);
      if (block_epilogue_ == nullptr || rows.first == rows.end) return;
      block_epilogue_->finish(share, {pixel + rows.first, pixel + rows.end},
                              {channel, channel + copy.columns});
    });
  }

  // The terms of a weight gradient add up in FP32, and only their total is rounded.
  RowCopy adding_term(const ConvolutionBlock& block) const {
    RowCopy copy = reversed(weights_copy(block));
    const TypedPointer totals =
        arrays_.wide.weights ? copy.result.start : floats_at(totals_offset_);
    if (block.term > 0) copy.epilogue.addend = totals;
    if (block.term < blocks_.back().block.term) {
      copy.result.start = totals;
      copy.rounding = DataType::Float32;
    }
    return copy;
  }

  ConvolutionProblem whole_;
  ConvolutionArrays arrays_;
  Planner& planner_;
  int threads_;
  CopyRows* copy_;
  std::vector<WidenedBlock> blocks_;
  std::map<ConvolutionProblem, Inner> inners_;
  void* workspace_ = nullptr;
  const BlockEpilogue* block_epilogue_ = nullptr;

  // The workspace starts with the copy of the input.
  Index output_offset_;
  Index weights_offset_;
  Index totals_offset_;
  Index inner_offset_;  // Of the FP32 routines' own workspace.
};

}  // namespace

// Each thread's part of a block should stay in its second cache. But each block prepares its
// weights anew, which pays only for enough pixels. So a map with many channels gets a larger block.
// Only the number of samples in a block follows the batch and the threads, so that a sample is
// rounded alike however many ranks share the batch.
BlockLimits widening_limits(const ConvolutionProblem& problem, int threads) {
  constexpr Index kCachedFloats = 128 << 10;
  constexpr Index kMostFloats = 512 << 10;
  constexpr Index kEnoughPixels = 1024;
  const Index sample = problem.input.count(1) + problem.output.count(1);
  const Index enough = kEnoughPixels * sample / problem.output.count(2);
  const Index fast = threads * std::clamp(enough, kCachedFloats, kMostFloats);
  // A quarter of the batch in FP32 takes half of what 16 bits save.
  const Index small = std::max(problem.input[0] * sample / 4, problem.weights.count());
  return {.maps = std::min(fast, small), .sample = kMostFloats, .weights = 2 * kMostFloats};
}

std::unique_ptr<Routine> plan_widened(const ConvolutionProblem& problem,
                                      const ConvolutionArrays& arrays, BlockLimits limits,
                                      Planner& planner, int threads, CopyRows* copy) {
  return std::make_unique<WidenedConvolution>(problem, arrays, limits, planner, threads, copy);
}

}  // namespace lockstep::cpu
