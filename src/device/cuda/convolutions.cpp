#include "device/cuda/convolutions.h"

#include "core/error.h"
#include "device/cuda/library_bias.h"
#include "device/cuda/stopwatch.h"
#include "device/epilogue.h"

namespace lockstep::cuda {
namespace {

// A net whose shapes change at every step would otherwise fill the host's memory with plans.
constexpr std::size_t kMostCachedPlans = 4096;

// Empty for an epilogue whose arrays cuDNN cannot take.
EpilogueForm fusable_form(const Epilogue& epilogue) {
  if (!suits_cudnn(epilogue.bias) || !suits_cudnn(epilogue.addend.address)) return {};
  return {epilogue.bias != nullptr,
          epilogue.addend.is_given() ? std::optional(epilogue.addend.type) : std::nullopt,
          epilogue.relu, epilogue.ceiling};
}

// These versions have faulty kernels for 3D convolutions in TF32 and in 16 bits, and the sizes that
// they get wrong are not published. FP32 takes the same arrays as TF32, and is right.
ConvolutionProblem clear_of_faulty_kernels(ConvolutionProblem problem) {
  const std::size_t version = cudnnGetVersion();
  if (version < 90800 || version >= 91600 || problem.input.rank() != 5) return problem;
  if (storage_of(problem.precision) != DataType::Float32) {
    fail(
        "cuDNN 9.{} can give wrong results for a 3D convolution in 16 bits. Use cuDNN 9.16 or "
        "later, or the precision TF32.",
        version / 100 % 100);
  }
  problem.precision = Precision::Fp32;
  return problem;
}

class FusedConvolution final : public Routine {
 public:
  FusedConvolution(std::unique_ptr<CudnnRoutine> routine, const LibraryBias& bias)
      : routine_(std::move(routine)), bias_(bias) {}

  Index workspace_bytes() const override {
    return bias_.workspace_bytes() + routine_->workspace_bytes();
  }

  void enqueue(Stream& stream, void* workspace) override {
    routine_->set_address(convolution_array::kBias, bias_.enqueue(stream, workspace));
    routine_->enqueue(stream, bias_.rest_of(workspace));
  }

 private:
  std::unique_ptr<CudnnRoutine> routine_;
  LibraryBias bias_;
};

// Planning must not touch the program's arrays, which may not exist yet.
struct TrialArrays {
  TrialArrays(Device& device, Stream& stream, const ConvolutionProblem& problem,
              const EpilogueForm& epilogue) {
    const auto zeros = [&](Index count, DataType type) -> void* {
      const Index bytes = count * size_of(type);
      std::byte* const array = buffers.emplace_back(device.allocate(bytes, Memory::Device)).get();
      stream.clear(array, bytes);
      return array;
    };
    const DataType type = storage_of(problem.precision);
    arrays = {zeros(problem.input.count(), type),
              zeros(problem.weights.count(), type),
              zeros(problem.output.count(), type),
              {.relu = epilogue.relu, .ceiling = epilogue.ceiling}};
    if (epilogue.bias)
      arrays.epilogue.bias = static_cast<float*>(zeros(problem.output[1], DataType::Float32));
    if (epilogue.addend)
      arrays.epilogue.addend = {zeros(problem.output.count(), *epilogue.addend), *epilogue.addend};
  }

  std::vector<Buffer> buffers;
  ConvolutionArrays arrays{};
};

}  // namespace

std::unique_ptr<Routine> Convolutions::plan(const ConvolutionProblem& wanted,
                                            const ConvolutionArrays& arrays) {
  const ConvolutionProblem problem = clear_of_faulty_kernels(wanted);
  if (plans_.size() >= kMostCachedPlans) plans_.clear();
  const std::pair key{problem, fusable_form(arrays.epilogue)};
  if (!plans_.contains(key)) plans_.emplace(key, choose(problem, key.second));
  return routine(plans_.at(key), problem, arrays);
}

ConvolutionPlan Convolutions::choose(const ConvolutionProblem& problem,
                                     const EpilogueForm& epilogue) {
  std::optional<TrialArrays> trial;
  const auto seconds_of = [&](const ConvolutionPlan& plan) {
    if (!trial_stream_) trial_stream_ = device_.make_stream(Priority::Normal);
    if (!trial) trial.emplace(device_, *trial_stream_, problem, epilogue);
    return least_seconds(device_, *trial_stream_, *routine(plan, problem, trial->arrays));
  };
  return plan_convolution(problem, epilogue, cudnn_.target(), winners_, seconds_of);
}

std::unique_ptr<Routine> Convolutions::routine(const ConvolutionPlan& plan,
                                               const ConvolutionProblem& problem,
                                               const ConvolutionArrays& arrays) {
  using namespace convolution_array;
  auto routine = cudnn_.routine(
      plan.cudnn, {{kInput, arrays.input}, {kWeights, arrays.weights}, {kOutput, arrays.output}});
  if (!plan.has_epilogue) return with_epilogue(device_, std::move(routine), problem, arrays);
  routine->set_address(kAddend, arrays.epilogue.addend.address);
  return std::make_unique<FusedConvolution>(
      std::move(routine),
      LibraryBias(device_, arrays.epilogue.bias, problem.output[1], problem.precision));
}

}  // namespace lockstep::cuda
