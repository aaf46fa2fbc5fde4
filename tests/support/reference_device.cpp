#include "support/reference_device.h"

#include <array>
#include <bit>
#include <tuple>

#include "core/error.h"
#include "support/forwarding_device.h"

namespace lockstep::test {
namespace {

// To the nearest number with TF32's ten bits after the point.
float nearest_tf32(float value) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000) & ~0x1FFFU);
}

// FP32 copies of a library call's arrays.
class WideArrays {
 public:
  WideArrays(Device& cpu, Precision precision) : cpu_(cpu), precision_(precision) {}

  float* factor(void* array, Index count) {
    float* const copy = copy_of({array, storage_of(precision_)}, count);
    if (precision_ == Precision::Tf32) std::transform(copy, copy + count, copy, nearest_tf32);
    return copy;
  }

  float* result(void* array, Index count) {
    float* const copy = allocate(count);
    results_.push_back({{array, storage_of(precision_)}, copy, count});
    return copy;
  }

  // A result that is in FP32 anyway needs no copy.
  float* result_of(const MatrixProduct& product, Index count) {
    return product.result_type() == DataType::Float32 ? static_cast<float*>(product.result)
                                                      : result(product.result, count);
  }

  float* either(bool is_result, void* array, Index count) {
    return is_result ? result(array, count) : factor(array, count);
  }

  Epilogue epilogue(Epilogue narrow, Index count) {
    if (narrow.addend.is_given()) narrow.addend = copy_of(narrow.addend, count);
    return narrow;
  }

  void store_results() const {
    for (const auto& [array, copy, count] : results_) {
      for (Index i = 0; i < count; ++i) array.set(i, copy[i]);
    }
  }

 private:
  struct Result {
    TypedPointer array;
    const float* copy;
    Index count;
  };

  float* allocate(Index count) {
    return elements<float>(buffers_.emplace_back(cpu_.allocate(4 * count, Memory::Device)));
  }

  float* copy_of(TypedPointer array, Index count) {
    float* const copy = allocate(count);
    for (Index i = 0; i < count; ++i) copy[i] = array[i];
    return copy;
  }

  Device& cpu_;
  Precision precision_;
  std::vector<Buffer> buffers_;
  std::vector<Result> results_;
};

class WidenedCall final : public HostRoutine {
 public:
  using Plan = std::function<std::unique_ptr<Routine>(Device&, WideArrays&)>;

  WidenedCall(Device& cpu, Precision precision, Plan plan)
      : cpu_(cpu), precision_(precision), plan_(std::move(plan)) {}

  void start() override {
    WideArrays arrays(cpu_, precision_);
    const std::unique_ptr<Routine> routine = plan_(cpu_, arrays);
    const Buffer workspace = cpu_.allocate(routine->workspace_bytes(), Memory::Device);
    const auto stream = cpu_.make_stream(Priority::Normal);
    routine->enqueue(*stream, workspace.get());
    stream->synchronize();
    arrays.store_results();
  }

 private:
  Device& cpu_;
  Precision precision_;
  Plan plan_;
};

class ReferenceDevice final : public ForwardingDevice {
 public:
  explicit ReferenceDevice(Device& gpu) : gpu_(gpu) {}
  using ForwardingDevice::plan;

  // It answers as the GPU does, so that a net gets the same program.
  bool is_gpu() const override { return true; }
  bool supports_matmul(DataType type) const override { return gpu_.supports_matmul(type); }
  bool supports_mixed_types(DataType half) const override {
    return gpu_.supports_mixed_types(half);
  }
  Index pitch_multiple(Precision precision) const override {
    return gpu_.pitch_multiple(precision);
  }
  bool needs_attention_masks() const override { return gpu_.needs_attention_masks(); }
  bool supports_attention(const AttentionProblem& problem) override {
    return gpu_.supports_attention(problem);
  }

  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                const ConvolutionArrays& arrays) override {
    return widened(problem.precision, [=](Device& cpu, WideArrays& wide) {
      ConvolutionProblem exact = problem;
      exact.precision = Precision::Fp32;
      exact.tuning = Tuning::Heuristic;
      using enum ConvolutionPass;
      return cpu.plan(
          exact,
          {wide.either(problem.pass == DataGradient, arrays.input, problem.input.count()),
           wide.either(problem.pass == WeightGradient, arrays.weights, problem.weights.count()),
           wide.either(problem.pass == Forward, arrays.output, problem.output.count()),
           wide.epilogue(arrays.epilogue, problem.output.count())});
    });
  }

  std::unique_ptr<Routine> plan(const MatrixProduct& product) override {
    return widened(product.precision, [=](Device& cpu, WideArrays& wide) {
      const Index results = product.batch * product.rows * product.columns;
      MatrixProduct exact = product;
      exact.precision = Precision::Fp32;
      exact.left = wide.factor(product.left, product.batch * product.rows * product.depth);
      exact.right = wide.factor(product.right, product.batch * product.depth * product.columns);
      exact.result = wide.result_of(product, results);
      exact.epilogue = wide.epilogue(product.epilogue, results);
      return cpu.plan(exact);
    });
  }

  std::unique_ptr<Routine> plan_attention(const AttentionProblem& problem,
                                          const AttentionArrays& arrays) override {
    return widened(problem.precision, [=](Device& cpu, WideArrays& wide) {
      const Index features = problem.features();
      const Index queries = problem.batch * problem.queries * features;
      const Index keys = problem.batch * problem.keys * features;
      const auto three = [&](bool are_results, void* query, void* key, void* value) {
        if (problem.packed) {
          float* const all = wide.either(are_results, query, 3 * queries);
          return std::array{all, all + features, all + 2 * features};
        }
        return std::array{wide.either(are_results, query, queries),
                          wide.either(are_results, key, keys),
                          wide.either(are_results, value, keys)};
      };
      AttentionProblem exact = problem;
      exact.precision = Precision::Fp32;
      const auto [query, key, value] = three(false, arrays.query, arrays.key, arrays.value);
      AttentionArrays copies{query, key, value,
                             wide.either(!problem.backward, arrays.output, queries),
                             arrays.log_sums};
      copies.key_ranges = arrays.key_ranges;
      if (problem.backward) {
        copies.output_gradient = wide.factor(arrays.output_gradient, queries);
        std::tie(copies.query_gradient, copies.key_gradient, copies.value_gradient) =
            std::tuple_cat(
                three(true, arrays.query_gradient, arrays.key_gradient, arrays.value_gradient));
      }
      if (!cpu.supports_attention(exact)) fail("the CPU has no routine for this attention.");
      return cpu.plan_attention(exact, copies);
    });
  }

 private:
  std::unique_ptr<Routine> widened(Precision precision, WidenedCall::Plan plan) {
    return std::make_unique<WidenedCall>(*library_, precision, std::move(plan));
  }

  Device& gpu_;
  std::unique_ptr<Device> library_ = make_cpu_device(2);
};

}  // namespace

std::unique_ptr<Device> make_reference_device(Device& gpu) {
  return std::make_unique<ReferenceDevice>(gpu);
}

bool is_library_call(const Routine& routine) {
  return dynamic_cast<const WidenedCall*>(&routine) != nullptr;
}

}  // namespace lockstep::test
