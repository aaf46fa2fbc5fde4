// Sharding does not change the run.
#include "io/file.h"
#include "ranks/groups.h"
#include "support/expect.h"
#include "support/language_model.h"
#include "support/random_nets.h"
#include "support/text_project.h"

namespace lockstep::test {
namespace {

const std::vector<std::string> kShardings{"OPTIMIZER", "WEIGHTS"};

void expect_sharded_alike(const Project& project, const std::string& fields,
                          const std::string& device, double tolerance) {
  const Run alone = train(project.config(fields), make_context(device));
  for (const std::string& shard : kShardings) {
    BOOST_TEST_INFO_SCOPE(fields << " under " << shard);
    on_ranks(3, [&](ProcessGroup& ranks) {
      const Run run = train(project.config(fmt::format("{} shard: {}", fields, shard)),
                            make_context(device, ranks));
      BOOST_TEST(distance(run, alone) <= tolerance);
    });
  }
}

// 6 MiB of weights in 12 layers.
std::string deep_solver() {
  std::string net = R"(layer { name: "data" type: "DummyData" top: "x0"
    dummy_data_param { shape { dim: [3, 360] } data_filler { type: "gaussian" } } })";
  for (int i = 0; i < 12; ++i) {
    net += fmt::format(R"(layer {{ name: "fc{0}" type: "InnerProduct" bottom: "x{0}" top: "x{1}"
      inner_product_param {{ num_output: 360 weight_filler {{ type: "xavier" }} }} }})",
                       i, i + 1);
  }
  return fmt::format(R"(type: "Adam" base_lr: 0.001 lr_policy: "fixed" max_iter: 1 precision: FP32
    snapshot_after_train: false net_param {{ {}
    layer {{ type: "Reduction" bottom: "x12" top: "loss" loss_weight: 1 }} }})",
                     net);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(sharding)

BOOST_DATA_TEST_CASE(every_part_of_the_update_gives_the_same_run, available_devices(), device) {
  const SmoothProject project;
  const std::string run =
      "max_iter: 6 global_batch_size: 13 test_interval: 3 test_initialization: false ";
  for (const char* fields : {"recompute: true ema_decay: 0.9", "iter_size: 2 clip_gradients: 0.5",
                             "larc: true larc_eta: 0.1 fuse: false reuse_memory: false"})
    expect_sharded_alike(project, run + fields, device, 1e-5);
  for (const char* fields :
       {"precision: BF16 ema_decay: 0.9", "precision: FP16", "gradient_exchange: BF16"})
    expect_sharded_alike(project, run + fields, device, 0x1p-7);
}

BOOST_DATA_TEST_CASE(a_tied_head_with_a_fused_loss_gives_the_same_run, available_devices(),
                     device) {
  const Project project(LanguageModel().solver("precision: FP32 global_batch_size: 4"), "");
  expect_sharded_alike(project, "max_grad_norm: 0.5", device, 1e-5);
}

// Ranks with one sample and with two recompute other values, and must still gather in one order.
BOOST_AUTO_TEST_CASE(random_nets_take_the_same_step) {
  const Project project(R"(net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 1
    global_batch_size: 7 random_seed: 1 recompute: true snapshot_after_train: false shard: WEIGHTS)",
                        "");
  for (int seed = 0; seed < kRandomNets; ++seed) {
    write_file("net.prototxt", random_net(seed).text);
    BOOST_TEST_INFO_SCOPE(random_net(seed).text);
    const Run alone = train(project.config(), make_context("cpu"));
    on_ranks(3, [&](ProcessGroup& ranks) {
      BOOST_TEST(distance(train(project.config(), make_context("cpu", ranks)), alone) <= 1e-4);
    });
  }
}

BOOST_DATA_TEST_CASE(a_snapshot_resumes_under_another_sharding_and_rank_count,
                     boost::unit_test::data::make(available_devices()) *
                         std::vector<std::string>({"BINARYPROTO", "SAFETENSORS"}),
                     device, format) {
  const SmoothProject project;
  const std::string fields =
      "global_batch_size: 12 type: 'Adam' delta: 1e-3 ema_decay: 0.9 test_interval: 8 "
      "test_initialization: false snapshot_after_train: true snapshot_format: " +
      format;
  const Run whole =
      train(project.config(fields + " max_iter: 8 snapshot_prefix: 'whole'"), make_context(device));
  Run last;
  for (int end = 0; const auto& [count, shard] :
                    {std::pair{3, "WEIGHTS"}, {2, "OPTIMIZER"}, {1, "NONE"}, {2, "WEIGHTS"}}) {
    const SolverConfig config =
        project.config(fmt::format("{} max_iter: {} shard: {}", fields, end += 2, shard));
    on_ranks(count, [&](ProcessGroup& ranks) {
      last = train(config, make_context(device, ranks), {.resume = true});
    });
  }
  if (!world().is_root()) return;
  expect_close(last.weights, whole.weights, 1e-5);
  expect_close(last.tests, whole.tests, 1e-5, "the averaged weights' test");
}

BOOST_AUTO_TEST_CASE(the_first_sharding_that_fits_is_taken) {
  const Project project(deep_solver(), "");
  on_ranks(3, [&](ProcessGroup& ranks) {
    const auto chosen = [&](Index mebibytes) {
      Context context = make_context("cpu", ranks);
      context.memory_bytes = mebibytes << 20;
      Solver solver(project.config(), context);
      return solver.net().parameters().sharding();
    };
    BOOST_TEST((chosen(25) == Sharding::None));
    BOOST_TEST((chosen(14) == Sharding::Optimizer));
    BOOST_TEST((chosen(11) == Sharding::Weights));
    expect_error([&] { chosen(7); }, {"only 7.0 MiB", "That is with shard: WEIGHTS"});
  });
}

BOOST_AUTO_TEST_CASE(a_block_is_gathered_while_the_one_before_it_runs) {
  const Project project(deep_solver(), "");
  on_ranks(2, [&](ProcessGroup& ranks) {
    const Context context = make_context("cpu", ranks);
    Solver solver(project.config("shard: WEIGHTS"), context);
    solver.step(1);
    std::vector<std::string> names;
    for (const Step& step : solver.runners()[0]->last_program().program().steps())
      names.push_back(step.name);
    const auto place = [&](const char* name) {
      return std::ranges::find(names, name) - names.begin();
    };
    const auto gathering = place("the all-gather of the weights of \"fc5\"");
    BOOST_TEST(place("fc3") < gathering);
    BOOST_TEST(gathering < place("fc4"));
  });
}

BOOST_AUTO_TEST_CASE(what_needs_whole_weights_is_refused) {
  const SmoothProject project;
  on_ranks(2, [&](ProcessGroup& ranks) {
    const Context context = make_context("cpu", ranks);
    expect_error([&] { Solver(project.config("shard: WEIGHTS snapshot_format: HDF5"), context); },
                 {"shard does not go with HDF5"});
    expect_error([&] { Solver(project.config("shard: OPTIMIZER debug_info: true"), context); },
                 {"shard does not go with debug_info"});
    Solver solver(project.config("shard: OPTIMIZER"), context);
    const ParameterStore& parameters = solver.net().parameters();
    expect_error([&] { parameters.read(parameters.of_layer(1)[0]); }, {"are sharded", "snapshot"});
  });
}

BOOST_DATA_TEST_CASE(packed_texts_give_the_same_run_however_they_are_spread, available_devices(),
                     device) {
  const TextProject project;
  const Run alone = train(project.config(), make_context(device));
  project.replace("pass_tokens: 48", "pass_tokens: 32 pass_examples: 1");
  for (const auto& [count, shard] :
       {std::pair{1, "NONE"}, {2, "NONE"}, {2, "OPTIMIZER"}, {3, "WEIGHTS"}}) {
    const SolverConfig config = project.config(fmt::format("shard: {}", shard));
    on_ranks(count, [&](ProcessGroup& ranks) {
      BOOST_TEST(distance(train(config, make_context(device, ranks)), alone) <= 1e-5);
    });
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
