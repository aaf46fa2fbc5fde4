#include "device/cuda/convolution_plan.h"

#include <fmt/ranges.h>

#include <mutex>

#include "core/error.h"

namespace lockstep::cuda {
namespace {

using Candidates = std::vector<ConvolutionPlan>;

[[noreturn]] void fail_for_lack_of_engine(const ConvolutionProblem& problem, const char* reason) {
  const char* const pass = problem.pass == ConvolutionPass::Forward        ? "forward pass"
                           : problem.pass == ConvolutionPass::DataGradient ? "data gradient"
                                                                           : "weight gradient";
  fail(
      "cuDNN has no {} for a convolution of {} with weights of {} ({}). Try a smaller batch, or "
      "set CUDNN_LOGLEVEL_DBG=2 to see its reasons.",
      pass, problem.input, problem.weights, reason);
}

Candidates candidates_for(const ConvolutionProblem& problem, const EpilogueForm& epilogue,
                          const CudnnTarget& target, bool only_tensor_cores) {
  const auto of = [](const Shape& shape) { return strides(shape, Layout::ChannelsLast); };
  const ConvolutionStrides dense{of(problem.input), of(problem.weights), of(problem.output)};
  Candidates candidates;
  for (const CudnnPlan& engine :
       convolution_engines(problem, epilogue, dense, target, only_tensor_cores))
    candidates.push_back({engine, epilogue != EpilogueForm{}});
  return candidates;
}

Candidates without_epilogue(const ConvolutionProblem& problem, const CudnnTarget& target) {
  try {
    return candidates_for(problem, {}, target, false);
  } catch (const std::runtime_error& error) {
    fail_for_lack_of_engine(problem, error.what());
  }
}

Candidates with_the_epilogue(const ConvolutionProblem& problem, const EpilogueForm& epilogue,
                             const CudnnTarget& target, bool only_tensor_cores) {
  if (epilogue == EpilogueForm{}) return {};
  try {
    return candidates_for(problem, epilogue, target, only_tensor_cores);
  } catch (const std::runtime_error&) {
    return {};
  }
}

// Returns the first few plans that build. One that needs compiling takes a second or so, and counts
// for more.
Candidates short_list(const Candidates& candidates) {
  constexpr int kEffort = 10;
  constexpr int kEffortOfCompiling = 3;
  Candidates built;
  for (int effort = 0; const ConvolutionPlan& plan : candidates) {
    if (effort >= kEffort) break;
    if (!plan.cudnn.build()) continue;
    built.push_back(plan);
    effort += plan.cudnn.is_compiled_at_run_time() ? kEffortOfCompiling : 1;
  }
  return built;
}

std::optional<ConvolutionPlan> fastest(const std::array<Candidates, 2>& kinds,
                                       const auto& seconds_of) {
  constexpr double kMargin = 0.98;  // A later plan must win by more than the noise.
  std::optional<ConvolutionPlan> winner;
  double least = INFINITY;
  for (const Candidates& kind : kinds) {
    for (const ConvolutionPlan& plan : short_list(kind)) {
      try {
        const double seconds = seconds_of(plan);
        if (seconds >= kMargin * least) continue;
        winner = plan;
        least = seconds;
      } catch (const Error&) {
        // There may be no memory for a trial of this plan.
      }
    }
  }
  return winner;
}

std::string tuning_key(const ConvolutionProblem& problem, const EpilogueForm& epilogue,
                       const CudnnTarget& target) {
  return fmt::format(
      "{}, cuDNN {}, {} bytes: pass {} of {} * {} = {}, {} {} {}, precision {}, epilogue {:d} {} "
      "{:d} {}",
      target.card, cudnnGetVersion(), target.workspace_limit, static_cast<int>(problem.pass),
      problem.input, problem.weights, problem.output, problem.stride, problem.pad, problem.dilation,
      static_cast<int>(problem.precision), epilogue.bias,
      epilogue.addend ? static_cast<int>(*epilogue.addend) : -1, epilogue.relu, epilogue.ceiling);
}

}  // namespace

ConvolutionPlan plan_by_heuristics(const ConvolutionProblem& problem, const EpilogueForm& epilogue,
                                   const CudnnTarget& target) {
  // For some epilogues cuDNN offers only a generic engine, which would cost more than fusing saves.
  // Nor is there time to compile one, if shapes change at every step.
  const EpilogueForm fused = problem.groups() == 1 ? epilogue : EpilogueForm{};
  for (const ConvolutionPlan& plan : with_the_epilogue(problem, fused, target, true)) {
    if (!plan.cudnn.is_compiled_at_run_time() && plan.cudnn.build()) return plan;
  }
  for (const ConvolutionPlan& plan : without_epilogue(problem, target)) {
    if (plan.cudnn.build()) return plan;
  }
  fail_for_lack_of_engine(problem, "no engine is precise enough and fits the workspace");
}

ConvolutionPlan plan_convolution(const ConvolutionProblem& problem, const EpilogueForm& epilogue,
                                 const CudnnTarget& target, TuningCache& cache,
                                 const std::function<double(const ConvolutionPlan&)>& seconds_of) {
  if (problem.tuning == Tuning::Heuristic || problem.deterministic)
    return plan_by_heuristics(problem, epilogue, target);
  const std::array kinds{with_the_epilogue(problem, epilogue, target, false),
                         without_epilogue(problem, target)};
  const std::string key = tuning_key(problem, epilogue, target);

  // Sessions that start together would spoil each other's timings, and then repeat them.
  static std::mutex turn;
  const std::scoped_lock lock(turn);
  const std::optional<std::string> remembered = cache.find(key);
  for (const Candidates& kind : kinds) {
    const auto known = std::ranges::find(kind, remembered.value_or(""), &ConvolutionPlan::name);
    if (known != kind.end() && known->cudnn.build()) return *known;
  }
  const std::optional<ConvolutionPlan> winner = fastest(kinds, seconds_of);
  if (!winner) return plan_by_heuristics(problem, epilogue, target);
  cache.store(key, winner->name());
  return *winner;
}

}  // namespace lockstep::cuda
