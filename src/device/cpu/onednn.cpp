#include "device/cpu/onednn.h"

#include <omp.h>

#include <csignal>
#include <dnnl.hpp>
#include <unordered_map>

#include "core/error.h"
#include "core/layout.h"
#include "core/portable.h"
#include "device/device.h"

namespace lockstep::cpu {
namespace {

// oneDNN takes its thread count from the calling thread, both to plan and to run, and leaves work
// undone if OpenMP gives it fewer. The program that calls us gets its own count back.
class BorrowedThreads {
 public:
  explicit BorrowedThreads(int threads) {
    omp_set_dynamic(0);
    omp_set_num_threads(threads);
  }
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;
  ~BorrowedThreads() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

}  // namespace

struct OneDnn::Context {
  // oneDNN's matrix kernels move the stack pointer into the heap, where a signal's handler would
  // overwrite other blocks. So signals wait for the caller, and OpenMP's workers take none from now
  // on. Each call tells them, since any smaller or larger team in between may have replaced them.
  void run(const auto& work) const {
    const BorrowedThreads borrowed(threads);
    sigset_t held;
    sigset_t before;
    sigfillset(&held);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&held, fault);
    pthread_sigmask(SIG_BLOCK, &held, &before);
    const auto let_through = [](const sigset_t* mask) {
      pthread_sigmask(SIG_SETMASK, mask, nullptr);
    };
    const std::unique_ptr<sigset_t, decltype(let_through)> until_return(&before);
#pragma omp parallel if (threads > 1)
    if (omp_get_thread_num() > 0) pthread_sigmask(SIG_BLOCK, &held, nullptr);
    work();
  }

  int threads = 1;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
};

namespace {

using Description = dnnl::memory::desc;

dnnl::memory::data_type type_of(Precision precision) {
  using Type = dnnl::memory::data_type;
  return precision == Precision::Bf16 ? Type::bf16 : Type::f32;
}

Description channels_last(const Shape& shape, Precision precision) {
  using Tag = dnnl::memory::format_tag;
  return {shape.extents(), type_of(precision), shape.rank() == 4 ? Tag::nhwc : Tag::ndhwc};
}

// oneDNN gives groups an axis of their own.
struct WeightDescriptions {
  explicit WeightDescriptions(const ConvolutionProblem& problem) {
    std::vector<Index> extents = problem.weights.extents();
    std::vector<Index> steps = strides(problem.weights, Layout::ChannelsLast);
    if (const Index groups = problem.groups(); groups > 1) {
      extents[0] /= groups;
      steps.insert(steps.begin(), steps[0] * extents[0]);
      extents.insert(extents.begin(), groups);
    }
    stored = {extents, type_of(problem.precision), steps};
    any = {extents, type_of(problem.precision), dnnl::memory::format_tag::any};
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

dnnl::primitive_desc describe(const dnnl::engine& engine, const ConvolutionProblem& problem) {
  std::vector<Index> gaps = problem.dilation;
  for (Index& gap : gaps) --gap;
  const std::tuple operation{dnnl::algorithm::convolution_direct,
                             channels_last(problem.input, problem.precision),
                             WeightDescriptions(problem).any,
                             channels_last(problem.output, problem.precision),
                             problem.stride,
                             gaps,
                             problem.pad,
                             problem.pad};
  auto forward = describe<dnnl::convolution_forward>(
      engine, std::tuple_cat(std::tuple{dnnl::prop_kind::forward_training}, operation));
  if (problem.pass == ConvolutionPass::Forward) return forward;
  if (problem.pass == ConvolutionPass::DataGradient) {
    return describe<dnnl::convolution_backward_data>(engine, operation, forward);
  }
  return describe<dnnl::convolution_backward_weights>(engine, operation, forward);
}

// Activations stay channels-last. The weights pass through oneDNN's own layout, in the workspace.
class ConvolutionRoutine final : public HostRoutine {
 public:
  ConvolutionRoutine(OneDnn::Context& context, const ConvolutionProblem& problem,
                     const ConvolutionArrays& arrays)
      : context_(context), writes_weights_(problem.pass == ConvolutionPass::WeightGradient) {
    const dnnl::engine& engine = context.engine;
    const dnnl::primitive_desc plan = describe(engine, problem);
    convolution_ = dnnl::primitive(plan);
    stored_ = {WeightDescriptions(problem).stored, engine, arrays.weights};
    packed_ = {writes_weights_ ? plan.diff_weights_desc(0) : plan.weights_desc(0), engine, nullptr};
    scratchpad_ = {plan.scratchpad_desc(), engine, nullptr};
    reorder_ = writes_weights_ ? dnnl::reorder(packed_, stored_) : dnnl::reorder(stored_, packed_);
    scratchpad_offset_ = round_up(static_cast<Index>(packed_.get_desc().get_size()), kAlignment);
    arguments_ = {{problem.pass == ConvolutionPass::DataGradient ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
                   {channels_last(problem.input, problem.precision), engine, arrays.input}},
                  {writes_weights_ ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed_},
                  {problem.pass == ConvolutionPass::Forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
                   {channels_last(problem.output, problem.precision), engine, arrays.output}},
                  {DNNL_ARG_SCRATCHPAD, scratchpad_}};
  }

  Index workspace_bytes() const override {
    return scratchpad_offset_ + static_cast<Index>(scratchpad_.get_desc().get_size());
  }

  void start() override {
    packed_.set_data_handle(workspace());
    scratchpad_.set_data_handle(static_cast<std::byte*>(workspace()) + scratchpad_offset_);
    context_.run([this] {
      if (!writes_weights_) reorder_.execute(context_.stream, stored_, packed_);
      convolution_.execute(context_.stream, arguments_);
      if (writes_weights_) reorder_.execute(context_.stream, packed_, stored_);
      context_.stream.wait();
    });
  }

 private:
  OneDnn::Context& context_;
  bool writes_weights_;
  dnnl::primitive convolution_;
  dnnl::reorder reorder_;
  dnnl::memory stored_;
  dnnl::memory packed_;
  dnnl::memory scratchpad_;
  Index scratchpad_offset_;
  std::unordered_map<int, dnnl::memory> arguments_;
};

// A product through oneDNN's matmul: for BF16, and for many matrices at once.
class MatmulRoutine final : public HostRoutine {
 public:
  MatmulRoutine(OneDnn::Context& context, const MatrixProduct& product) : context_(context) {
    const auto matrices = [&](Index rows, Index columns, bool transposed) {
      using Tag = dnnl::memory::format_tag;
      return Description({product.batch, rows, columns}, type_of(product.precision),
                         transposed ? Tag::acb : Tag::abc);
    };
    const Description left = matrices(product.rows, product.depth, product.left_transposed);
    const Description right = matrices(product.depth, product.columns, product.right_transposed);
    const Description result = matrices(product.rows, product.columns, false);
    const auto plan = describe<dnnl::matmul>(context.engine, std::tuple{left, right, result});
    matmul_ = dnnl::matmul(plan);
    scratchpad_ = {plan.scratchpad_desc(), context.engine, nullptr};
    arguments_ = {{DNNL_ARG_SRC, {left, context.engine, product.left}},
                  {DNNL_ARG_WEIGHTS, {right, context.engine, product.right}},
                  {DNNL_ARG_DST, {result, context.engine, product.result}},
                  {DNNL_ARG_SCRATCHPAD, scratchpad_}};
  }

  Index workspace_bytes() const override {
    return static_cast<Index>(scratchpad_.get_desc().get_size());
  }

  void start() override {
    scratchpad_.set_data_handle(workspace());
    context_.run([this] {
      matmul_.execute(context_.stream, arguments_);
      context_.stream.wait();
    });
  }

 private:
  OneDnn::Context& context_;
  dnnl::matmul matmul_;
  dnnl::memory scratchpad_;
  std::unordered_map<int, dnnl::memory> arguments_;
};

class ProductRoutine final : public HostRoutine {
 public:
  ProductRoutine(OneDnn::Context& context, const MatrixProduct& product)
      : context_(context), product_(product) {}

  void start() override {
    context_.run([this] { multiply(product_); });
  }

 private:
  static void multiply(const MatrixProduct& p) {
    const dnnl_status_t status = dnnl_sgemm(
        p.left_transposed ? 'T' : 'N', p.right_transposed ? 'T' : 'N', p.rows, p.columns, p.depth,
        1, static_cast<const float*>(p.left), p.left_transposed ? p.rows : p.depth,
        static_cast<const float*>(p.right), p.right_transposed ? p.depth : p.columns, 0,
        static_cast<float*>(p.result), p.columns);
    dnnl::error::wrap_c_api(status, "oneDNN could not multiply two matrices");
  }

  OneDnn::Context& context_;
  MatrixProduct product_;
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
  const BorrowedThreads borrowed(context_->threads);
  try {
    return std::make_unique<ConvolutionRoutine>(*context_, problem, arrays);
  } catch (const dnnl::error& error) {
    fail("oneDNN has no convolution of {} with weights of {} ({}).", problem.input, problem.weights,
         error.what());
  }
}

std::unique_ptr<Routine> OneDnn::plan(const MatrixProduct& product) {
  if (product.batch == 1 && product.precision != Precision::Bf16)
    return std::make_unique<ProductRoutine>(*context_, product);
  const BorrowedThreads borrowed(context_->threads);
  return std::make_unique<MatmulRoutine>(*context_, product);
}

}  // namespace lockstep::cpu
