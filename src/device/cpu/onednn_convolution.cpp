// Convolutions through oneDNN, in a block for each thread.
#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "core/error.h"
#include "core/layout.h"
#include "device/cpu/convolution_blocks.h"
#include "device/cpu/onednn_context.h"

namespace lockstep::cpu {
namespace {

Description channels_last(const Shape& shape, Precision precision) {
  using Tag = dnnl::memory::format_tag;
  return {shape.extents(), type_of(precision), shape.rank() == 4 ? Tag::nhwc : Tag::ndhwc};
}

// A block's weights, within those of the whole problem. oneDNN gives groups an axis of their own.
struct WeightDescriptions {
  WeightDescriptions(const ConvolutionProblem& whole, const ConvolutionProblem& block,
                     Precision precision) {
    std::vector<Index> extents = block.weights.extents();
    std::vector<Index> steps = strides(whole.weights, Layout::ChannelsLast);
    if (const Index groups = block.groups(); groups > 1) {
      extents[0] /= groups;
      steps.insert(steps.begin(), steps[0] * extents[0]);
      extents.insert(extents.begin(), groups);
    }
    stored = {extents, type_of(precision), steps};
    any = {extents, type_of(precision), dnnl::memory::format_tag::any};
  }

  Description stored;
  Description any;
};

// Returns the name of a kernel with which oneDNN 2.6 may miscompute this gradient, or "". The one
// for FP32 writes past the end of its scratchpad.
std::string_view faulty_kernel(const ConvolutionProblem& problem) {
  if (problem.precision != Precision::Bf16) {
    const bool overflows = problem.pass == ConvolutionPass::WeightGradient &&
                           problem.weights[1] % 8 != 0 && std::ranges::max(problem.stride) > 1;
    return overflows ? "jit_1x1:" : "";
  }
  if (problem.pass == ConvolutionPass::DataGradient)
    return problem.output[1] / problem.groups() % 2 == 1 ? "jit_bf16_1x1:" : "";
  const bool is_narrow = problem.input[-1] < problem.stride.back();
  return is_narrow || std::ranges::max(problem.dilation) > 1 ? "jit_bf16:" : "";
}

dnnl::primitive_desc describe(const dnnl::engine& engine, const ConvolutionBlock& block,
                              Precision of_weights) {
  const ConvolutionProblem& problem = block.problem;
  std::vector<Index> gaps = problem.dilation;
  for (Index& gap : gaps) --gap;
  const auto operation = [&](Precision precision) {
    return std::tuple{dnnl::algorithm::convolution_direct,
                      channels_last(problem.input, problem.precision),
                      WeightDescriptions(problem, problem, precision).any,
                      channels_last(problem.output, problem.precision),
                      problem.stride,
                      gaps,
                      problem.pad,
                      block.pad_after};
  };
  auto forward = describe_primitive<dnnl::convolution_forward>(
      engine,
      std::tuple_cat(std::tuple{dnnl::prop_kind::forward_training}, operation(problem.precision)));
  if (problem.pass == ConvolutionPass::Forward) return forward;
  const std::string_view avoided = faulty_kernel(problem);
  if (problem.pass == ConvolutionPass::DataGradient)
    return describe_primitive<dnnl::convolution_backward_data>(engine, operation(of_weights), {},
                                                               avoided, forward);
  return describe_primitive<dnnl::convolution_backward_weights>(engine, operation(of_weights), {},
                                                                avoided, forward);
}

// A block's part of the input or the output. oneDNN's fast kernels take only dense arrays, so a
// part with gaps passes through a copy in the workspace.
class ActivationSlice {
 public:
  ActivationSlice(const dnnl::engine& engine, TypedPointer start, const Shape& shape,
                  const Shape& whole, Precision precision)
      : memory_(channels_last(shape, precision), engine, start.address),
        start_(static_cast<std::byte*>(start.address)),
        is_copied_(!is_contiguous(shape, whole)),
        samples_(shape[0]),
        runs_(shape[1] == whole[1] ? 1 : shape.count(2)),
        run_bytes_(shape.count(1) / runs_ * size_of(start.type)),
        pixel_bytes_(whole[1] * size_of(start.type)),
        sample_bytes_(whole.count(1) * size_of(start.type)) {}

  const dnnl::memory& memory() const { return memory_; }
  Index workspace_bytes() const { return is_copied_ ? aligned_bytes_of(memory_) : 0; }

  void use_workspace(std::byte* workspace) {
    if (is_copied_) memory_.set_data_handle(workspace);
  }
  void gather() const {
    for_each_run(
        [this](std::byte* stored, std::byte* copy) { std::memcpy(copy, stored, run_bytes_); });
  }
  void scatter() const {
    for_each_run(
        [this](std::byte* stored, std::byte* copy) { std::memcpy(stored, copy, run_bytes_); });
  }

 private:
  void for_each_run(const auto& visit) const {
    if (!is_copied_) return;
    auto* copy = static_cast<std::byte*>(memory_.get_data_handle());
    for (Index sample = 0; sample < samples_; ++sample) {
      for (Index run = 0; run < runs_; ++run, copy += run_bytes_)
        visit(start_ + sample * sample_bytes_ + run * pixel_bytes_, copy);
    }
  }

  dnnl::memory memory_;
  std::byte* start_;
  bool is_copied_;
  Index samples_;
  Index runs_;  // Of adjacent elements, in each sample.
  Index run_bytes_;
  Index pixel_bytes_;  // This and the next are those of the whole array.
  Index sample_bytes_;
};

// Computes one block. Activations stay channels-last. The weights pass through oneDNN's own layout,
// in the workspace.
class ConvolutionPrimitive {
 public:
  // Only a weight gradient may have another precision than the problem's.
  ConvolutionPrimitive(const dnnl::engine& engine, const ConvolutionProblem& whole,
                       const ConvolutionArrays& arrays, const ConvolutionBlock& block,
                       Precision of_weights)
      : stream_(engine),
        pass_(whole.pass),
        input_(engine, TypedPointer(arrays.input, storage_of(whole.precision)) + block.input_start,
               block.problem.input, whole.input, whole.precision),
        output_(engine,
                TypedPointer(arrays.output, storage_of(whole.precision)) + block.output_start,
                block.problem.output, whole.output, whole.precision) {
    const bool writes_weights = pass_ == ConvolutionPass::WeightGradient;
    const dnnl::primitive_desc plan = describe(engine, block, of_weights);
    convolution_ = dnnl::primitive(plan);
    stored_ = {WeightDescriptions(whole, block.problem, of_weights).stored, engine, nullptr};
    packed_ = {writes_weights ? plan.diff_weights_desc(0) : plan.weights_desc(0), engine, nullptr};
    scratchpad_ = {plan.scratchpad_desc(), engine, nullptr};
    reorder_ = writes_weights ? dnnl::reorder(packed_, stored_) : dnnl::reorder(stored_, packed_);
    scratchpad_offset_ = aligned_bytes_of(packed_);
    input_offset_ = scratchpad_offset_ + aligned_bytes_of(scratchpad_);
    output_offset_ = input_offset_ + input_.workspace_bytes();
    arguments_ = {
        {pass_ == ConvolutionPass::DataGradient ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
         input_.memory()},
        {writes_weights ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed_},
        {pass_ == ConvolutionPass::Forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, output_.memory()},
        {DNNL_ARG_SCRATCHPAD, scratchpad_}};
  }

  Index workspace_bytes() const { return output_offset_ + output_.workspace_bytes(); }

  // `weights` points to the block's first one.
  void execute(void* weights, std::byte* workspace) {
    stored_.set_data_handle(weights);
    packed_.set_data_handle(workspace);
    scratchpad_.set_data_handle(workspace + scratchpad_offset_);
    input_.use_workspace(workspace + input_offset_);
    output_.use_workspace(workspace + output_offset_);
    if (pass_ != ConvolutionPass::WeightGradient) reorder_.execute(stream_, stored_, packed_);
    if (pass_ != ConvolutionPass::DataGradient) input_.gather();
    if (pass_ != ConvolutionPass::Forward) output_.gather();
    convolution_.execute(stream_, arguments_);
    if (pass_ == ConvolutionPass::WeightGradient) reorder_.execute(stream_, packed_, stored_);
    stream_.wait();
    if (pass_ == ConvolutionPass::DataGradient) input_.scatter();
    if (pass_ == ConvolutionPass::Forward) output_.scatter();
  }

 private:
  dnnl::stream stream_;
  ConvolutionPass pass_;
  ActivationSlice input_;
  ActivationSlice output_;
  dnnl::primitive convolution_;
  dnnl::reorder reorder_;
  dnnl::memory stored_;
  dnnl::memory packed_;
  dnnl::memory scratchpad_;
  Index scratchpad_offset_;
  Index input_offset_;
  Index output_offset_;
  std::unordered_map<int, dnnl::memory> arguments_;
};

// A convolution in a block for each thread. If a weight gradient has several terms, they are FP32,
// lie at the start of the workspace, and are added in their order.
class ConvolutionRoutine final : public HostRoutine {
 public:
  ConvolutionRoutine(OneDnn::Context& context, const ConvolutionProblem& problem,
                     const ConvolutionArrays& arrays)
      : context_(context),
        weights_(arrays.weights, storage_of(problem.precision)),
        blocks_(blocks_of(problem, context.threads)),
        terms_(blocks_.back().term + 1),
        summed_(terms_ > 1 ? problem.weights.count() : 0),
        term_bytes_(round_up(summed_ * size_of(DataType::Float32), kAlignment)) {
    const SingleThreaded single_threaded;
    for (const ConvolutionBlock& block : blocks_) {
      parts_.emplace_back(context.engine, problem, arrays, block,
                          summed_ > 0 ? Precision::Fp32 : problem.precision);
      part_bytes_ = std::max(part_bytes_, parts_.back().workspace_bytes());
    }
  }

  Index workspace_bytes() const override { return offset_of_part(std::ssize(parts_)); }

  void start() override {
    context_.run_parts(std::ssize(parts_), [this](int part) {
      const ConvolutionBlock& block = blocks_[part];
      const TypedPointer weights = summed_ > 0 ? TypedPointer(term(block.term)) : weights_;
      parts_[part].execute((weights + block.weights_start).address,
                           static_cast<std::byte*>(workspace()) + offset_of_part(part));
    });
    if (summed_ > 0) parallel_shares(context_.threads, [this](int share) { add_terms(share); });
  }

 private:
  Index offset_of_part(Index part) const { return terms_ * term_bytes_ + part * part_bytes_; }

  float* term(Index number) const {
    return reinterpret_cast<float*>(static_cast<std::byte*>(workspace()) + number * term_bytes_);
  }

  void add_terms(int share) const {
    const Part own(summed_, share, context_.threads);
    float* const totals = term(0);
    for (Index number = 1; number < terms_; ++number) {
      const float* const addends = term(number);
#pragma omp simd
      for (Index i = own.first; i < own.end; ++i) totals[i] += addends[i];
    }
    const TypedPointer gradient = weights_;
    for (Index i = own.first; i < own.end; ++i) gradient.set(i, totals[i]);
  }

  OneDnn::Context& context_;
  TypedPointer weights_;
  std::vector<ConvolutionBlock> blocks_;
  Index terms_;
  Index summed_;  // The elements of a weight gradient with several terms, or else 0.
  Index term_bytes_;
  Index part_bytes_ = 0;
  std::vector<ConvolutionPrimitive> parts_;
};

}  // namespace

std::unique_ptr<Routine> OneDnn::plan(const ConvolutionProblem& problem,
                                      const ConvolutionArrays& arrays) {
  try {
    return std::make_unique<ConvolutionRoutine>(*context_, problem, arrays);
  } catch (const dnnl::error& error) {
    fail("oneDNN has no convolution of {} with weights of {} ({}).", problem.input, problem.weights,
         error.what());
  }
}

}  // namespace lockstep::cpu
