#include "device/cpu/onednn.h"

#include <omp.h>

#include <csignal>
#include <dnnl.hpp>
#include <unordered_map>

#include "core/error.h"
#include "core/layout.h"
#include "core/portable.h"
#include "device/cpu/parallel_region.h"
#include "device/cpu/product_blocks.h"
#include "device/device.h"
#include "kernels/typed_pointer.h"

namespace lockstep::cpu {
namespace {

// oneDNN takes its thread count from the calling thread, both to plan and to run, and leaves work
// undone if OpenMP gives it fewer. The program that calls us gets its own settings back.
class BorrowedThreads {
 public:
  explicit BorrowedThreads(int threads) {
    omp_set_dynamic(0);
    omp_set_num_threads(threads);
  }
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;
  ~BorrowedThreads() {
    omp_set_num_threads(threads_before_);
    omp_set_dynamic(dynamic_before_);
  }

 private:
  int threads_before_ = omp_get_max_threads();
  int dynamic_before_ = omp_get_dynamic();
};

// oneDNN's matrix kernels move the stack pointer into the heap, where a signal's handler would
// overwrite other blocks. So a thread that runs them holds back all signals but faults.
class HeldSignals {
 public:
  HeldSignals() {
    sigfillset(&held_);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&held_, fault);
    pthread_sigmask(SIG_BLOCK, &held_, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  // Makes OpenMP's workers take none from now on.
  void hold_in_worker() const {
    if (omp_get_thread_num() > 0) pthread_sigmask(SIG_BLOCK, &held_, nullptr);
  }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

}  // namespace

struct OneDnn::Context {
  // Lets oneDNN divide the work among all threads. Each call tells the workers of the signals,
  // since any smaller or larger team in between may have replaced them.
  void run(const auto& work) const {
    const BorrowedThreads borrowed(threads);
    const HeldSignals signals;
#pragma omp parallel if (threads > 1)
    signals.hold_in_worker();
    work();
  }

  // Calls `work(part)` for at most as many parts as there are threads, and gives oneDNN one thread
  // for each. Unlike oneDNN's own division, this one holds when a busy machine runs fewer threads.
  void run_parts(Index parts, const auto& work) const {
    const HeldSignals signals;
    std::exception_ptr failure;
    // The team keeps its size, since OpenMP would end the threads that a smaller one leaves out.
    parallel_shares(parts > 1 ? threads : 1, [&](int part) {
      if (part >= parts) return;
      const BorrowedThreads borrowed(1);
      signals.hold_in_worker();
      try {
        work(part);
      } catch (...) {
#pragma omp critical(onednn_failure)
        failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

  int threads = 1;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
};

namespace {

using Description = dnnl::memory::desc;

dnnl::memory::data_type type_of(Precision precision) {
  using Type = dnnl::memory::data_type;
  return precision == Precision::Bf16 ? Type::bf16 : Type::f32;
}

Index aligned_bytes_of(const dnnl::memory& memory) {
  return round_up(static_cast<Index>(memory.get_desc().get_size()), kAlignment);
}

Description channels_last(const Shape& shape, Precision precision) {
  using Tag = dnnl::memory::format_tag;
  return {shape.extents(), type_of(precision), shape.rank() == 4 ? Tag::nhwc : Tag::ndhwc};
}

// oneDNN gives groups an axis of their own.
struct WeightDescriptions {
  WeightDescriptions(const ConvolutionProblem& problem, Precision precision) {
    std::vector<Index> extents = problem.weights.extents();
    std::vector<Index> steps = strides(problem.weights, Layout::ChannelsLast);
    if (const Index groups = problem.groups(); groups > 1) {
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

// Version 3 folded the operation descriptor into the primitive descriptor.
template <class Primitive, class... Hint>
typename Primitive::primitive_desc describe(const dnnl::engine& engine, const auto& arguments,
                                            const Hint&... hint) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto make = [&](const auto&... operation) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
    return {engine, operation..., hint..., attributes};
#else
    return {typename Primitive::desc(operation...), attributes, engine, hint...};
#endif
  };
  return std::apply(make, arguments);
}

dnnl::primitive_desc describe(const dnnl::engine& engine, const ConvolutionProblem& problem,
                              Precision of_weights) {
  std::vector<Index> gaps = problem.dilation;
  for (Index& gap : gaps) --gap;
  const auto operation = [&](Precision precision) {
    return std::tuple{dnnl::algorithm::convolution_direct,
                      channels_last(problem.input, problem.precision),
                      WeightDescriptions(problem, precision).any,
                      channels_last(problem.output, problem.precision),
                      problem.stride,
                      gaps,
                      problem.pad,
                      problem.pad};
  };
  auto forward = describe<dnnl::convolution_forward>(
      engine,
      std::tuple_cat(std::tuple{dnnl::prop_kind::forward_training}, operation(problem.precision)));
  if (problem.pass == ConvolutionPass::Forward) return forward;
  if (problem.pass == ConvolutionPass::DataGradient) {
    return describe<dnnl::convolution_backward_data>(engine, operation(of_weights), forward);
  }
  return describe<dnnl::convolution_backward_weights>(engine, operation(of_weights), forward);
}

// Activations stay channels-last. The weights pass through oneDNN's own layout, in the workspace.
class ConvolutionPrimitive {
 public:
  // Only a weight gradient may have another precision than the problem's.
  ConvolutionPrimitive(const dnnl::engine& engine, const ConvolutionProblem& problem, void* input,
                       void* output, Precision of_weights)
      : stream_(engine), writes_weights_(problem.pass == ConvolutionPass::WeightGradient) {
    const dnnl::primitive_desc plan = describe(engine, problem, of_weights);
    convolution_ = dnnl::primitive(plan);
    stored_ = {WeightDescriptions(problem, of_weights).stored, engine, nullptr};
    packed_ = {writes_weights_ ? plan.diff_weights_desc(0) : plan.weights_desc(0), engine, nullptr};
    scratchpad_ = {plan.scratchpad_desc(), engine, nullptr};
    reorder_ = writes_weights_ ? dnnl::reorder(packed_, stored_) : dnnl::reorder(stored_, packed_);
    scratchpad_offset_ = aligned_bytes_of(packed_);
    arguments_ = {{problem.pass == ConvolutionPass::DataGradient ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
                   {channels_last(problem.input, problem.precision), engine, input}},
                  {writes_weights_ ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed_},
                  {problem.pass == ConvolutionPass::Forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
                   {channels_last(problem.output, problem.precision), engine, output}},
                  {DNNL_ARG_SCRATCHPAD, scratchpad_}};
  }

  Index workspace_bytes() const { return scratchpad_offset_ + aligned_bytes_of(scratchpad_); }

  void execute(void* weights, void* workspace) {
    stored_.set_data_handle(weights);
    packed_.set_data_handle(workspace);
    scratchpad_.set_data_handle(static_cast<std::byte*>(workspace) + scratchpad_offset_);
    if (!writes_weights_) reorder_.execute(stream_, stored_, packed_);
    convolution_.execute(stream_, arguments_);
    if (writes_weights_) reorder_.execute(stream_, packed_, stored_);
    stream_.wait();
  }

 private:
  dnnl::stream stream_;
  bool writes_weights_;
  dnnl::primitive convolution_;
  dnnl::reorder reorder_;
  dnnl::memory stored_;
  dnnl::memory packed_;
  dnnl::memory scratchpad_;
  Index scratchpad_offset_;
  std::unordered_map<int, dnnl::memory> arguments_;
};

// A convolution that oneDNN divides, and so needs all threads however busy the machine is.
class ConvolutionRoutine final : public HostRoutine {
 public:
  ConvolutionRoutine(OneDnn::Context& context, const ConvolutionProblem& problem,
                     const ConvolutionArrays& arrays)
      : context_(context),
        weights_(arrays.weights),
        primitive_(context.engine, problem, arrays.input, arrays.output, problem.precision) {}

  Index workspace_bytes() const override { return primitive_.workspace_bytes(); }

  void start() override {
    context_.run([this] { primitive_.execute(weights_, workspace()); });
  }

 private:
  OneDnn::Context& context_;
  void* weights_;
  ConvolutionPrimitive primitive_;
};

// Whether a part of the batch for each thread is as fast as oneDNN's own division. The parts must
// be nearly equal, and each must be worth its own pass over the weights.
bool divides_by_samples(const ConvolutionProblem& problem, int threads) {
  constexpr Index kEnoughSamples = 16;
  constexpr Index kEnoughPixels = 512;
  constexpr Index kFewWeights = 1 << 15;
  const Index samples = problem.output[0] / threads;
  const bool is_even = problem.output[0] % threads == 0 || samples >= kEnoughSamples;
  const bool pays =
      samples * problem.output.count(2) >= kEnoughPixels || problem.weights.count() <= kFewWeights;
  return threads > 1 && samples > 0 && is_even && pays;
}

// A convolution in a part of the batch for each thread. The parts' weight gradients are FP32, lie
// at the start of their workspaces, and are added in their order.
class SampleConvolutionRoutine final : public HostRoutine {
 public:
  SampleConvolutionRoutine(OneDnn::Context& context, const ConvolutionProblem& problem,
                           const ConvolutionArrays& arrays)
      : context_(context),
        weights_(arrays.weights, storage_of(problem.precision)),
        summed_(problem.pass == ConvolutionPass::WeightGradient ? problem.weights.count() : 0),
        gradient_bytes_(round_up(summed_ * size_of(DataType::Float32), kAlignment)) {
    const BorrowedThreads borrowed(1);
    for (int number = 0; number < context.threads; ++number) {
      const Part samples(problem.input[0], number, context.threads);
      const auto start_in = [&](void* array, const Shape& shape) {
        return (TypedPointer(array, weights_.type) + samples.first * shape.count(1)).address;
      };
      ConvolutionProblem part = problem;
      part.input = problem.input.with(0, samples.end - samples.first);
      part.output = problem.output.with(0, samples.end - samples.first);
      parts_.emplace_back(context.engine, part, start_in(arrays.input, problem.input),
                          start_in(arrays.output, problem.output),
                          summed_ > 0 ? Precision::Fp32 : problem.precision);
      part_bytes_ = std::max(part_bytes_, gradient_bytes_ + parts_.back().workspace_bytes());
    }
  }

  Index workspace_bytes() const override { return context_.threads * part_bytes_; }

  void start() override {
    context_.run_parts(context_.threads, [this](int part) {
      parts_[part].execute(summed_ > 0 ? workspace_of(part) : weights_.address,
                           workspace_of(part) + gradient_bytes_);
    });
    if (summed_ > 0) parallel_shares(context_.threads, [this](int share) { add_gradients(share); });
  }

 private:
  std::byte* workspace_of(int part) const {
    return static_cast<std::byte*>(workspace()) + part * part_bytes_;
  }

  void add_gradients(int share) const {
    const Part own(summed_, share, context_.threads);
    auto* const totals = reinterpret_cast<float*>(workspace_of(0));
    for (int part = 1; part < context_.threads; ++part) {
      const auto* const terms = reinterpret_cast<const float*>(workspace_of(part));
#pragma omp simd
      for (Index i = own.first; i < own.end; ++i) totals[i] += terms[i];
    }
    const TypedPointer gradient = weights_;
    for (Index i = own.first; i < own.end; ++i) gradient.set(i, totals[i]);
  }

  OneDnn::Context& context_;
  TypedPointer weights_;
  Index summed_;  // The elements of the weight gradient, or 0 in the other passes.
  Index gradient_bytes_;
  Index part_bytes_ = 0;
  std::vector<ConvolutionPrimitive> parts_;
};

// A product through oneDNN's matmul: for BF16, and for many matrices at once.
class MatmulRoutine final : public HostRoutine {
 public:
  MatmulRoutine(OneDnn::Context& context, const MatrixProduct& product,
                const std::vector<ProductBlock>& blocks)
      : context_(context) {
    const BorrowedThreads borrowed(1);
    for (const ProductBlock& block : blocks) {
      parts_.emplace_back(context.engine, product, block);
      scratchpad_bytes_ = std::max(scratchpad_bytes_, aligned_bytes_of(parts_.back().scratchpad));
    }
  }

  Index workspace_bytes() const override { return std::ssize(parts_) * scratchpad_bytes_; }

  void start() override {
    context_.run_parts(std::ssize(parts_), [this](int number) {
      Matmul& part = parts_[number];
      part.scratchpad.set_data_handle(static_cast<std::byte*>(workspace()) +
                                      number * scratchpad_bytes_);
      part.primitive.execute(part.stream, part.arguments);
      part.stream.wait();
    });
  }

 private:
  struct Matmul {
    Matmul(const dnnl::engine& engine, const MatrixProduct& whole, const ProductBlock& block)
        : stream(engine) {
      using Dimension = Index MatrixProduct::*;
      const auto matrices = [&](Dimension rows, Dimension columns, bool transposed) {
        const Dimension outer = transposed ? columns : rows;
        const Index line = transposed ? whole.*rows : whole.*columns;
        // oneDNN takes a single matrix for dense only if the unused stride between matrices is.
        const Index matrix = line * (block.batch > 1 ? whole.*outer : block.*outer);
        return Description({block.batch, block.*rows, block.*columns}, type_of(whole.precision),
                           {matrix, transposed ? 1 : line, transposed ? line : 1});
      };
      const Description left =
          matrices(&MatrixProduct::rows, &MatrixProduct::depth, whole.left_transposed);
      const Description right =
          matrices(&MatrixProduct::depth, &MatrixProduct::columns, whole.right_transposed);
      const Description result = matrices(&MatrixProduct::rows, &MatrixProduct::columns, false);
      const auto plan = describe<dnnl::matmul>(engine, std::tuple{left, right, result});
      primitive = dnnl::matmul(plan);
      scratchpad = {plan.scratchpad_desc(), engine, nullptr};
      arguments = {{DNNL_ARG_SRC, {left, engine, block.left}},
                   {DNNL_ARG_WEIGHTS, {right, engine, block.right}},
                   {DNNL_ARG_DST, {result, engine, block.result}},
                   {DNNL_ARG_SCRATCHPAD, scratchpad}};
    }

    dnnl::stream stream;
    dnnl::matmul primitive;
    dnnl::memory scratchpad;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  OneDnn::Context& context_;
  std::vector<Matmul> parts_;
  Index scratchpad_bytes_ = 0;  // Of each part.
};

class ProductRoutine final : public HostRoutine {
 public:
  ProductRoutine(OneDnn::Context& context, const MatrixProduct& product,
                 std::vector<ProductBlock> blocks)
      : context_(context), product_(product), blocks_(std::move(blocks)) {}

  void start() override {
    context_.run_parts(std::ssize(blocks_), [this](int part) { multiply(blocks_[part]); });
  }

 private:
  void multiply(const ProductBlock& block) const {
    const MatrixProduct& p = product_;
    const dnnl_status_t status = dnnl_sgemm(
        p.left_transposed ? 'T' : 'N', p.right_transposed ? 'T' : 'N', block.rows, block.columns,
        p.depth, 1, static_cast<const float*>(block.left), p.left_transposed ? p.rows : p.depth,
        static_cast<const float*>(block.right), p.right_transposed ? p.depth : p.columns, 0,
        static_cast<float*>(block.result), p.columns);
    dnnl::error::wrap_c_api(status, "oneDNN could not multiply two matrices");
  }

  OneDnn::Context& context_;
  MatrixProduct product_;
  std::vector<ProductBlock> blocks_;
};

}  // namespace

Library onednn_library() {
  const dnnl_version_t& version = *dnnl_version();
  return {"oneDNN", fmt::format("{}.{}.{}", version.major, version.minor, version.patch),
          library_path(dnnl_version)};
}

// The number of an instruction set has the bits of all that it includes.
bool onednn_has_bf16() {
  constexpr unsigned kWanted = dnnl_cpu_isa_avx512_core_bf16;
  return (dnnl_get_effective_cpu_isa() & kWanted) == kWanted;
}

OneDnn::OneDnn(int threads) : context_(std::make_shared<Context>()) { context_->threads = threads; }

std::unique_ptr<Routine> OneDnn::plan(const ConvolutionProblem& problem,
                                      const ConvolutionArrays& arrays) {
  try {
    if (divides_by_samples(problem, context_->threads))
      return std::make_unique<SampleConvolutionRoutine>(*context_, problem, arrays);
    const BorrowedThreads borrowed(context_->threads);
    return std::make_unique<ConvolutionRoutine>(*context_, problem, arrays);
  } catch (const dnnl::error& error) {
    fail("oneDNN has no convolution of {} with weights of {} ({}).", problem.input, problem.weights,
         error.what());
  }
}

std::unique_ptr<Routine> OneDnn::plan(const MatrixProduct& product, int threads) {
  std::vector<ProductBlock> blocks = blocks_of(product, threads);
  if (product.batch == 1 && product.precision != Precision::Bf16)
    return std::make_unique<ProductRoutine>(*context_, product, std::move(blocks));
  return std::make_unique<MatmulRoutine>(*context_, product, blocks);
}

}  // namespace lockstep::cpu
