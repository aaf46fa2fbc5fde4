#include "device/cuda/attention_graph.h"

#include "core/error.h"
#include "device/cuda/frontend.h"

namespace lockstep::cuda {
namespace {

// cuDNN names the heads before the tokens, and ours lie the other way round.
void add_attention(CudnnGraph& graph, const AttentionProblem& problem) {
  using namespace frontend::graph;
  using namespace attention_array;
  const auto form = [&](Id id, Index tokens) {
    const Index pitch =
        id == kOutput || id == kOutputGradient ? problem.features() : problem.input_pitch();
    return CudnnArrayForm{id,
                          {problem.batch, problem.heads, tokens, problem.head_size},
                          {tokens * pitch, problem.head_size, pitch, 1},
                          storage_of(problem.precision)};
  };
  const CudnnArrayForm log_sums{kLogSums,
                                {problem.batch, problem.heads, problem.queries, 1},
                                {problem.heads * problem.queries, problem.queries, 1, 1},
                                DataType::Float32};
  const CudnnArray query = add_input(graph, form(kQuery, problem.queries));
  const CudnnArray key = add_input(graph, form(kKey, problem.keys));
  const CudnnArray value = add_input(graph, form(kValue, problem.keys));
  const auto settings = [&](auto attributes) {
    if (const Index scores = problem.queries * problem.keys; problem.has_mask) {
      attributes.set_bias(add_input(graph, {kMask,
                                            {problem.batch, 1, problem.queries, problem.keys},
                                            {scores, scores, problem.keys, 1},
                                            storage_of(problem.precision)}));
    }
    return attributes.set_attn_scale(problem.scale()).set_causal_mask(problem.causal);
  };
  if (!problem.backward) {
    const auto [output, statistics] =
        graph.sdpa(query, key, value, settings(SDPA_attributes()).set_generate_stats(true));
    set_output(output, form(kOutput, problem.queries));
    return set_output(statistics, log_sums);
  }
  const auto [of_query, of_key, of_value] = graph.sdpa_backward(
      query, key, value, add_input(graph, form(kOutput, problem.queries)),
      add_input(graph, form(kOutputGradient, problem.queries)), add_input(graph, log_sums),
      settings(SDPA_backward_attributes()).set_deterministic_algorithm(problem.deterministic));
  set_output(of_query, form(kQueryGradient, problem.queries));
  set_output(of_key, form(kKeyGradient, problem.keys));
  set_output(of_value, form(kValueGradient, problem.keys));
}

// cuDNN's heuristics offer engines for all of these.
void refuse_unsafe_attention(const AttentionProblem& problem) {
  constexpr Index kLargestGridAxis = 65535;
  if (storage_of(problem.precision) == DataType::Float32)
    fail("cuDNN fuses it only in the precisions BF16 and FP16");
  if (problem.has_key_ranges && (!problem.has_mask || problem.keys % 8 != 0))
    fail("cuDNN's kernels take key ranges only as a mask, whose rows need a multiple of 8 keys");
  if (problem.keys == 1) fail("cuDNN's kernels do not support a single key");
  if (std::max(problem.batch, problem.heads) > kLargestGridAxis)
    fail("cuDNN's kernels take at most {} samples and heads", kLargestGridAxis);
  // For these the frontend uploads the lengths from a temporary, which a CUDA graph would outlive.
  if (problem.backward && problem.keys % 128 != 0 && cudnnGetVersion() <= 91500)
    fail("up to 9.15.0, cuDNN trains it safely only for a multiple of 128 keys");
}

}  // namespace

std::vector<CudnnPlan> attention_engines(const AttentionProblem& problem,
                                         const CudnnTarget& target) {
  refuse_unsafe_attention(problem);
  std::vector<Note> unwanted;
  if (problem.deterministic) unwanted.push_back(Note::NONDETERMINISTIC);
  const auto graph = start_graph(storage_of(problem.precision), target);
  add_attention(*graph, problem);
  return engines_of(graph, target, unwanted);
}

}  // namespace lockstep::cuda
