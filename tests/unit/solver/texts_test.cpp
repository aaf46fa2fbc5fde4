// Packed texts, and adapters.
#include <numeric>
#include <random>

#include "formats/safetensors.h"
#include "io/file.h"
#include "net/weights.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/text_project.h"

namespace lockstep::test {
namespace {

// Saves the net's random weights as its base, and then gives its query an adapter.
void adapt(const TextProject& project, const std::string& base) {
  const Context context = make_context("cpu");
  save_weights(base, Solver(project.config("random_seed: 2"), context).net());
  project.replace("axis: 2 num_output: 16", "axis: 2 num_output: 16 lora { rank: 2 dropout: 0.1 }");
  project.replace("name: \"table\"", "name: \"table\" lr_mult: 0");
}

}  // namespace

BOOST_AUTO_TEST_SUITE(texts)

BOOST_AUTO_TEST_CASE(packing_places_each_example_once_and_within_the_limits) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const PassLimits limits{1 + Index(random() % 300), Index(random() % 4)};
    const int ranks = 1 + static_cast<int>(random() % 4);
    std::vector<Index> lengths(1 + random() % 30);
    for (Index& length : lengths) length = 1 + Index(random() % limits.tokens);
    std::vector<int> times(lengths.size());
    std::set<Index> sizes;
    for (const PackedPass& pass : pack_examples(lengths, limits, ranks)) {
      Index all = 0;
      for (const std::vector<Index>& row : pass.examples) {
        Index used = 0;
        for (const Index example : row) used += ++times[example] * lengths[example];
        BOOST_TEST((used <= pass.size && pass.size <= limits.tokens));
        BOOST_TEST((limits.examples == 0 || std::ssize(row) <= limits.examples));
        all += used;
      }
      BOOST_TEST((pass.tokens == all && all > 0 && std::ssize(pass.examples) == ranks));
      sizes.insert(pass.size);
    }
    BOOST_TEST(std::ranges::count(times, 1) == std::ssize(times));
    BOOST_TEST(std::ssize(sizes) <= kPassSizes);
  }
}

BOOST_AUTO_TEST_CASE(the_last_pass_is_short_and_even) {
  const auto passes = pack_examples(std::vector<Index>{100, 28, 90, 30, 20, 21}, {128, 0}, 2);
  BOOST_TEST_REQUIRE(passes.size() == 2);
  BOOST_TEST((passes[0].examples == std::vector<std::vector<Index>>{{0, 1}, {2, 3}}));
  BOOST_TEST((passes[1].examples == std::vector<std::vector<Index>>{{5}, {4}}));
  BOOST_TEST(passes[1].size == 32);
}

// Alone in its pass, an example has no neighbour to see, and its dropout starts at the row's start.
BOOST_DATA_TEST_CASE(an_example_does_not_notice_its_neighbours, available_devices(), device) {
  for (const auto& [precision, tolerance] : {std::pair{"FP32", 1e-5}, {"BF16", 0x1p-5}}) {
    const TextProject project;
    const SolverConfig config = project.config(fmt::format("precision: {} type: 'SGD'", precision));
    const Run packed = train(config, make_context(device));
    project.replace("pass_tokens: 48", "pass_examples: 1");
    project.replace("batch_size: 4", "batch_size: 1");
    BOOST_TEST(distance(train(config, make_context(device)), packed) <= tolerance);
    expect_close({packed.tests[1]}, {std::exp(packed.tests[0])}, 1e-6, "the perplexity");
  }
}

BOOST_AUTO_TEST_CASE(what_would_mix_examples_is_refused) {
  const auto expect_refusal = [](const char* text, const char* with, const char* message) {
    const TextProject project;
    project.replace(text, with);
    expect_error([&] { train(project.config(), make_context("cpu")); }, {message});
  };
  expect_refusal("causal: true window: 9", "", "it must be causal");
  expect_refusal("type: \"RMSNorm\"", "type: \"Softmax\"", "combines the tokens of a row");
  expect_refusal("type: \"Dropout\"", "type: \"Dropout\" dropout_param { per_sample: true }",
                 "each token needs its own");
  expect_refusal("pass_tokens: 48", "pass_tokens: 19", "train, example 0 has 20 tokens");
  for (const char* mode : {"FULL", "BATCH_SIZE", "NONE"}) {
    const std::string setting = fmt::format("normalization: {} ignore_label", mode);
    expect_refusal("ignore_label", setting.c_str(), "would count the padding");
  }
  expect_refusal("type: \"RMSNorm\"", "type: \"RMSNorm\" loss_weight: 1", "count the padding");
  expect_refusal("layer { name: \"head\"",
                 R"(layer { type: "EuclideanLoss" bottom: ["y", "x"] top: "gap" }
                    layer { name: "head")",
                 "count the padding");
  const TextProject project;
  expect_error([&] { train(project.config("iter_size: 2"), make_context("cpu")); },
               {"Remove iter_size"});
}

BOOST_AUTO_TEST_CASE(positions_need_only_cover_the_longest_example) {
  const TextProject project;
  project.replace("layer { name: \"norm\"", R"(
    layer { type: "PositionEmbed" bottom: "x" top: "x" position_embed_param { num_positions: 20 } }
    layer { name: "norm")");
  BOOST_CHECK_NO_THROW(train(project.config(), make_context("cpu")));
  project.replace("num_positions: 20", "num_positions: 19");
  expect_error([&] { train(project.config(), make_context("cpu")); }, {"is given 20 tokens"});
}

BOOST_AUTO_TEST_CASE(a_bad_label_names_its_example) {
  const TextProject project;
  std::string tokens = read_text("train/tokens.npy");
  tokens[tokens.size() - 4] = TextProject::kVocabulary;
  write_file("train/tokens.npy", tokens);
  expect_error([&] { train(project.config(), make_context("cpu")); }, {"train, example 12", "24"});
}

BOOST_DATA_TEST_CASE(a_snapshot_of_adapters_leaves_out_the_base_and_resumes_with_it,
                     std::vector<std::string>({"base.caffemodel", "base.safetensors"}), base) {
  const TextProject project;
  adapt(project, base);
  const Context context = make_context("cpu");
  const Run whole = train(project.config("snapshot: 3"), context, {.weights = {base}});
  const std::vector<std::string> trained{"key.weight", "norm.weight", "query.lora_A.weight",
                                         "query.lora_B.weight"};
  BOOST_TEST(Safetensors("solver_iter_3.safetensors").names() == trained);

  const SolverOptions resuming{.snapshot = "solver_iter_3.solverstate.safetensors"};
  BOOST_TEST(train(project.config(), context, resuming).weights == whole.weights);
  fs::rename(base, "moved_" + base);
  expect_error([&] { train(project.config(), context, resuming); }, {"only the adapters of", base});
  const SolverConfig moved = project.config("weights: 'moved_" + base + "'");
  BOOST_TEST(train(moved, context, resuming).weights == whole.weights);
  save_weights("moved_" + base, Solver(project.config(), context).net());
  expect_error([&] { train(moved, context, resuming); }, {"Name those weights, unchanged"});
}

BOOST_AUTO_TEST_CASE(a_run_that_starts_from_an_adapter_needs_its_base_and_only_that) {
  const TextProject project;
  adapt(project, "base.safetensors");
  const Context context = make_context("cpu");
  const auto run = [&](const std::string& weights, const SolverOptions& options = {}) {
    return train(project.config("snapshot: 3 weights: '" + weights + "'"), context, options);
  };
  run("base.safetensors");
  fs::copy("solver_iter_3.safetensors", "first.safetensors");
  expect_error([&] { run("first.safetensors"); }, {"query", "not the weights that it adapts"});

  const std::string both = "base.safetensors,first.safetensors";
  const Run whole = run(both);
  fs::remove("first.safetensors");
  BOOST_TEST(run(both, {.snapshot = "solver_iter_3.solverstate.safetensors"}).weights ==
             whole.weights);
  fs::copy("base.safetensors", "solver_iter_1.safetensors");
  expect_error([&] { run("solver_iter_1.safetensors"); }, {"another snapshot_prefix"});
}

BOOST_DATA_TEST_CASE(frozen_weights_in_16_bits_give_the_fp32_run, available_devices(), device) {
  const TextProject project;
  adapt(project, "base.safetensors");
  const Context context = make_context(device);
  const auto weight_bytes = [&] {
    return Solver(project.config(), context).net().parameters().weight_bytes();
  };
  const Index wide_bytes = weight_bytes();
  const std::string wide_net = read_text("net.prototxt");

  project.replace("lr_mult: 0", "lr_mult: 0 storage: BF16");
  project.replace("top: \"query\"", "top: \"query\" param { storage: BF16 }");
  BOOST_TEST(weight_bytes() == wide_bytes - 2 * (TextProject::kVocabulary + 16) * 16);
  save_weights("rounded.safetensors",
               Solver(project.config(), context, {.weights = {"base.safetensors"}}).net());
  const SolverOptions options{.weights = {"rounded.safetensors"}};
  const Run narrow = train(project.config(), context, options);
  write_file("net.prototxt", wide_net);
  BOOST_TEST(distance(narrow, train(project.config(), context, options)) <= 1e-6);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
