// Ranks that share a model give what one rank does.
#include "compiler/deploy_net.h"
#include "inference/model_runner.h"
#include "io/file.h"
#include "ranks/groups.h"
#include "support/decoder_project.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

void expect_answers_of_one_rank(const std::string& family, const std::string& device,
                                const std::vector<ParallelDims>& splits) {
  const DecoderProject project(family);
  const std::vector<Request> requests = mixed_requests(4);
  GeneratorOptions options{.precision = Precision::Fp32, .batch_size = 3, .cache_tokens = 96};
  const Context own = make_context(device);
  GenerationEngine whole = DecoderProject::engine(own, options);
  const auto alone = answer_all(whole, requests);
  for (const ParallelDims dims : splits) {
    BOOST_TEST_INFO_SCOPE(family << " on " << dims.tensor << " x " << dims.pipeline);
    options.tensor_parallel = dims.tensor;
    options.pipeline_parallel = dims.pipeline;
    on_ranks(dims.tensor * dims.pipeline, [&](ProcessGroup& ranks) {
      const Context context = make_context(device, ranks);
      GenerationEngine engine = DecoderProject::engine(context, options);
      BOOST_TEST(engine.weight_bytes() < whole.weight_bytes());
      BOOST_TEST((answer_all(engine, requests) == alone));
    });
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(model_parallel)

BOOST_DATA_TEST_CASE(answers_do_not_depend_on_the_ranks, available_devices(), device) {
  std::vector<ParallelDims> splits{{2, 1}};
  if (world().size() > 2) splits.insert(splits.end(), {{3, 1}, {1, 3}});
  splits.push_back({world().size() > 3 ? 2 : 1, 2});
  expect_answers_of_one_rank("llama", device, splits);
  expect_answers_of_one_rank("gpt", device, {splits.front(), splits.back()});
}

BOOST_DATA_TEST_CASE(slices_of_a_session_give_the_whole_outputs, available_devices(), device) {
  for (const char* family : {"llama", "gpt"}) {
    const DecoderProject project(family);
    const std::vector<Token> ids{5, 36, 0, 18, 19, 7};
    const TypedViews inputs{{"ids", {ids.data(), {2, 3}}}};
    const Model whole("net.prototxt", "net.safetensors");
    const Tensor expected = Session(whole).run_typed(inputs).at("logits");
    on_ranks(2, [&](ProcessGroup& ranks) {
      const Context context = make_context(device, ranks);
      const InferencePlan plan = plan_inference(read_test_net("net.prototxt"), {});
      WeightReader weights(plan.original, "net.safetensors");
      const Model model(std::make_shared<LoadedModel>(
          plan, whole_of(plan), weights, context.reopen(),
          ModelSetup{.precision = Precision::Fp32, .tensor_group = &context.world}));
      expect_close(ModelRunner(model).run(model_inputs(inputs)).at("logits"), expected, 1e-5);
    });
  }
}

BOOST_AUTO_TEST_CASE(ranks_that_differ_in_their_requests_or_weights_are_stopped) {
  on_ranks(2, [](ProcessGroup& ranks) {
    const DecoderProject project("gpt");
    const Context context = make_context("cpu", ranks);
    GenerationEngine engine = DecoderProject::engine(context, {.tensor_parallel = 2});
    engine.submit({.prompt = {1, ranks.rank()}});
    expect_error([&] { engine.step(); }, {"different requests"});

    std::string weights = read_text("net.safetensors");
    if (!ranks.is_root()) std::ranges::reverse(std::span(weights).last(weights.size() * 3 / 4));
    write_file("net.safetensors", weights);
    expect_error([&] { DecoderProject::engine(context, {.tensor_parallel = 2}); }, {"the weights"});
  });
}

BOOST_AUTO_TEST_CASE(ranks_that_cannot_share_the_model_are_refused) {
  on_ranks(2, [](ProcessGroup& ranks) {
    const DecoderProject project(R"(
      layer { type: 'Input' top: 'ids' input_param { shape { dim: [1, 5] } } }
      layer { name: 'x' type: 'Embed' bottom: 'ids' top: 'x'
        embed_param { input_dim: 4 num_output: 12 } }
      layer { type: 'Attention' bottom: 'x' top: 'y' attention_param { num_heads: 1 causal: true } }
      layer { name: 'logits' type: 'InnerProduct' bottom: 'y' top: 'logits'
        inner_product_param { axis: 2 num_output: 4 } })");
    const Context context = make_context("cpu", ranks);
    expect_error([&] { DecoderProject::engine(context, {.tensor_parallel = 3}); },
                 {"takes 3 ranks, but the job has 2"});
    expect_error([&] { DecoderProject::engine(context, {.tensor_parallel = 2}); },
                 {"1 key-value head, too few for 2"});
  });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
