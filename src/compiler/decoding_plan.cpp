#include "compiler/decoding_plan.h"

#include "compiler/sample_mixing.h"
#include "core/error.h"

namespace lockstep::inline compiler {
namespace {

InferencePlan plan_for_one_row(NetDescription net) {
  const InferencePlan given = plan_inference(net, {});
  if (given.inputs.size() != 1 || given.inputs.begin()->second.rank() != 2 ||
      given.outputs.size() != 1) {
    fail(
        "{}: a language model has one input, of samples x tokens, and one output, its logits. "
        "`lockstep net` writes such a net.",
        net.file);
  }
  std::erase_if(net.layers, [](const LayerDescription& layer) {
    return traits_of(layer.config).role == LayerRole::Input;
  });
  const Shapes row{{given.inputs.begin()->first, {1, StepShape().tokens}}};
  return plan_inference(with_inputs(std::move(net), row), {});
}

void require_logits(const NetInfo& net, const std::string& output) {
  const LayerDescription& last = net.description.layers[net.forward().blobs.at(output).layer];
  if (traits_of(last.config).gives_probabilities)
    fail("{}: a net that generates text must end in its logits. Remove this layer.", last.place());
  // With fewer texts than tokens, the sampler sees which of the two the output's rows are.
  build_forward_graph(net, {.step = {.texts = StepShape().tokens - 1}});
}

}  // namespace

DecodingPlan plan_decoding(NetDescription net, int tensor_ranks) {
  DecodingPlan plan{plan_for_one_row(std::move(net))};
  const std::string& logits = *plan.net.outputs.begin();
  const NetDescription layers = describe_stage(plan.net, whole_of(plan.net));
  NetOptions options{.decoding = DecodingOptions{logits}};
  const NetInfo whole = infer_shapes(layers, options);
  require_separate_texts(whole);
  require_logits(whole, logits);
  plan.vocabulary = whole.forward().blobs.at(logits).value.shape()[-1];
  plan.max_length = whole.forward().step->max_length;
  plan.cached_per_token.resize(plan.net.layers.size());
  for (const auto& [key, cache] : whole.forward().caches) {
    if (key == ForwardGraph::kHistory) continue;
    // The first layer is the input.
    plan.cached_per_token[key.first - 1] += cache.shape().count() / StepShape().cache_tokens;
  }

  // Stages exchange only blobs that are whole, and that have a part for each token of the row.
  options.tensor.ranks = tensor_ranks;
  const auto sliced = tensor_ranks > 1 ? infer_shapes(layers, options).graph : whole.graph;
  const Shape row = plan.net.inputs.begin()->second;
  for (const Blob& top : whole.forward().tops) {
    const Shape& shape = top.value.shape();
    if (shape.rank() < 2 || shape.slice(0, 2) != row ||
        shape != sliced->tops[top.top].value.shape())
      plan.inner_blobs.insert(top.name);
  }
  return plan;
}

}  // namespace lockstep::inline compiler
