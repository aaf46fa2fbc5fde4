// The rank count does not change the run.
#include "io/file.h"
#include "ranks/groups.h"
#include "support/expect.h"
#include "support/golden.h"
#include "support/language_model.h"
#include "support/nets.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

// Small enough that the smooth net has several buckets.
const SolverOptions kSmallBuckets{.compile = {.bucket_floats = 128}};

void expect_same_run(const Run& run, const Run& alone, double tolerance, ProcessGroup& ranks) {
  BOOST_TEST_MESSAGE("distance on " << ranks.size() << " ranks: " << distance(run, alone));
  BOOST_TEST(distance(run, alone) <= tolerance);
  const auto weights = ranks.all_gather(
      {reinterpret_cast<const char*>(run.weights.data()), run.weights.size() * sizeof(float)});
  BOOST_TEST(std::ranges::count(weights, weights[0]) == ranks.size(), "the ranks' weights differ");
}

void expect_invariant(const SolverConfig& config, const std::string& device, double tolerance) {
  const Run alone = train(config, make_context(device));
  for (const int count : {2, 3}) {
    on_ranks(count, [&](ProcessGroup& ranks) {
      expect_same_run(train(config, make_context(device, ranks), kSmallBuckets), alone, tolerance,
                      ranks);
    });
  }
}

// At iteration 0 batch norm has no statistics, so a test would magnify each rounding.
const std::string kWithTests = " test_interval: 10 test_initialization: false ";

const std::vector<int> kSeeds{1, 2, 3, 4, 5};

}  // namespace

BOOST_AUTO_TEST_SUITE(invariance)

BOOST_AUTO_TEST_CASE(there_are_several_ranks) { BOOST_TEST(world().size() > 1); }

BOOST_DATA_TEST_CASE(twelve_samples_split_evenly,
                     boost::unit_test::data::make(available_devices()) * kSeeds, device, seed) {
  const std::string changes = fmt::format("random_seed: {}", seed);
  const Run alone = train(SmoothProject().config(changes), make_context(device));
  for (const int count : {2, 3}) {
    const SmoothProject project;
    project.replace("batch_size: 12", fmt::format("batch_size: {}", 12 / count));
    on_ranks(count, [&](ProcessGroup& ranks) {
      expect_same_run(train(project.config(changes), make_context(device, ranks), kSmallBuckets),
                      alone, 1e-5, ranks);
    });
  }
}

// Each rank rounds its own part of a gradient, so the runs differ by about one rounding.
BOOST_DATA_TEST_CASE(sixteen_bits_keep_the_ranks_identical, available_devices(), device) {
  for (const char* field : {"precision: BF16", "precision: FP16", "gradient_exchange: BF16"}) {
    expect_invariant(SmoothProject().config(fmt::format("global_batch_size: 13 {}", field)), device,
                     0x1p-7);
  }
}

BOOST_DATA_TEST_CASE(recomputing_changes_no_run, available_devices(), device) {
  expect_invariant(SmoothProject().config("global_batch_size: 13 recompute: true"), device, 1e-5);
}

// Four samples give three ranks unlike numbers of chunks. A loss that another layer reads needs a
// collective, which follows the sweep.
BOOST_DATA_TEST_CASE(a_linear_cross_entropy_changes_no_run, available_devices(), device) {
  const Scratch scratch;
  const LanguageModel model{.after_loss = "layer { type: 'Exp' bottom: 'loss' top: 'perplexity' }"};
  write_file("solver.prototxt", model.solver("precision: FP32"));
  for (const char* fields : {"global_batch_size: 5 iter_size: 2", "global_batch_size: 4"})
    expect_invariant(SolverConfig("solver.prototxt", fields), device, 1e-5);
}

// The test's last batch is one sample, so it leaves ranks without any.
BOOST_DATA_TEST_CASE(thirteen_samples_split_unevenly,
                     boost::unit_test::data::make(available_devices()) * kSeeds, device, seed) {
  expect_invariant(SmoothProject().config(
                       fmt::format("random_seed: {} global_batch_size: 13", seed) + kWithTests),
                   device, 1e-5);
}

BOOST_AUTO_TEST_CASE(all_ranks_split_a_batch_of_35) {
  const SmoothProject project;
  const SolverConfig config = project.config("global_batch_size: 35" + kWithTests);
  const Run alone = train(config, make_context("cpu"));
  expect_same_run(train(config, make_context("cpu", world()), kSmallBuckets), alone, 1e-5, world());
}

BOOST_AUTO_TEST_CASE(ranks_and_iter_size_make_the_same_effective_batch) {
  const auto run = [](const char* batch, const char* changes, ProcessGroup& ranks) {
    const SmoothProject project;
    project.replace("batch_size: 12", batch);
    project.replace(R"(type: "BatchNorm")", R"(type: "Power")");
    project.replace(R"(type: "BN")", R"(type: "Power")");
    return train(project.config(changes), make_context("cpu", ranks));
  };
  const Run whole = run("batch_size: 8", "", solo());
  BOOST_TEST(distance(run("batch_size: 4", "iter_size: 2", solo()), whole) <= 1e-5);
  on_ranks(2, [&](ProcessGroup& ranks) {
    expect_same_run(run("batch_size: 4", "", ranks), whole, 1e-5, ranks);
  });
}

BOOST_DATA_TEST_CASE(one_sample_a_rank_with_accumulation_and_clipping, available_devices(),
                     device) {
  const SmoothProject project;
  project.replace("type: \"BN\"", "type: \"SyncBN\"");
  project.replace("top: \"loss\"", "top: \"loss\" loss_param { ignore_label: 1 }");
  expect_invariant(
      project.config("global_batch_size: 3 iter_size: 3 clip_gradients: 1 type: 'Nesterov' "
                     "test_iter: 2" +
                     kWithTests),
      device, 1e-5);
}

BOOST_DATA_TEST_CASE(a_loss_that_feeds_a_layer_counts_once, available_devices(), device) {
  const SmoothProject project;
  project.replace("top: \"loss\" }", R"(top: "loss" }
      layer { name: "twice" type: "Eltwise" bottom: ["loss", "loss"] top: "twice" loss_weight: 0.1
              eltwise_param { operation: PROD } }
      layer { name: "plain" type: "TanH" bottom: "fc" top: "plain" loss_weight: 0.01 }
      layer { name: "sink" type: "EuclideanLoss" bottom: ["plain", "fc"] })");
  expect_invariant(project.config("global_batch_size: 13"), device, 1e-5);
}

BOOST_DATA_TEST_CASE(a_gather_takes_a_test_batch_that_leaves_ranks_empty, available_devices(),
                     device) {
  const SmoothProject project;
  project.replace(R"(layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label")",
                  R"(layer { type: "Gather" bottom: ["fc", "label"] top: ["fcs", "labels"] }
                     layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fcs" bottom: "labels")");
  expect_invariant(project.config("global_batch_size: 13" + kWithTests), device, 1e-5);
}

BOOST_DATA_TEST_CASE(resnet20_agrees_for_one_step, available_devices(), device) {
  const WorkingDirectory in_data(data_folder());
  expect_invariant(SolverConfig("benchmarks/resnet20_solver.prototxt",
                                "global_batch_size: 13 max_iter: 1 display: 0 precision: FP32"),
                   device, 1e-4);
}

BOOST_DATA_TEST_CASE(a_snapshot_resumes_on_another_number_of_ranks, available_devices(), device) {
  const SmoothProject project;
  const Run alone =
      train(project.config("global_batch_size: 13 snapshot: 7"), make_context(device));
  for (const int count : {2, 3}) {
    on_ranks(count, [&](ProcessGroup& ranks) {
      if (!ranks.is_root()) fs::remove("solver_iter_7.caffemodel");  // Hosts need not share a disk.
      const Run rest = train(project.config("global_batch_size: 13"), make_context(device, ranks),
                             {.snapshot = "solver_iter_7.solverstate"});
      expect_close(rest.weights, alone.weights, 1e-5);
    });
  }
}

BOOST_AUTO_TEST_CASE(a_test_of_the_average_takes_the_statistics_of_rank_0) {
  const SmoothProject project;
  const std::string fields = "global_batch_size: 12 test_interval: 20 ";
  on_ranks(2, [&](ProcessGroup& ranks) {
    const Run run =
        train(project.config(fields + "sync_batch_norm: false ema_decay: 0.9 snapshot: 20"),
              make_context("cpu", ranks));
    if (!ranks.is_root()) return;
    const Run saved = train(project.config(fields + "max_iter: 0"), make_context("cpu"),
                            {.weights = {"solver_iter_20_ema.caffemodel"}});
    expect_close({run.tests.back()}, saved.tests, 1e-5);
  });
}

BOOST_DATA_TEST_CASE(two_ranks_are_those_of_the_mpi_fork, available_devices(), device) {
  on_ranks(2, [&](ProcessGroup& ranks) {
    const Context context = make_context(device, ranks);
    expect_golden_solver("fork_2ranks", context);
    expect_golden_solver("fork_2ranks_iter_size_clip", context);
    expect_golden_solver("fork_2ranks_bn", context, "sync_batch_norm: false");
  });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
