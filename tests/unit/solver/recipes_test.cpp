// What Caffe does not have, against closed forms. The loss is |w - (1, 1)|^2 / 2 from w = (4, 5).
#include <cmath>

#include "formats/caffe/snapshot_files.h"
#include "io/file.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

struct Bowl : Scratch {
  Bowl() {
    write_file("solver.prototxt", R"(
      base_lr: 0.1 lr_policy: "fixed" max_iter: 1 snapshot_after_train: false
      net_param {
        layer { name: "w" type: "Parameter" top: "w" parameter_param { shape { dim: [1, 2] } }
                blobs { shape { dim: [1, 2] } data: [4, 5] } }
        layer { name: "goal" type: "DummyData" top: "goal"
                dummy_data_param { shape { dim: [1, 2] } data_filler { value: 1 } } }
        layer { name: "loss" type: "EuclideanLoss" bottom: ["w", "goal"] top: "loss" }
      })");
  }

  static Run run(const std::string& changes, const std::string& device,
                 SolverOptions options = {}) {
    return train(SolverConfig("solver.prototxt", changes), make_context(device),
                 std::move(options));
  }

  static std::vector<float> rates(const std::string& changes) {
    const SolverConfig config("solver.prototxt", "max_iter: 4 base_lr: 1 " + changes);
    Schedule schedule(config);
    return {schedule.rate(0), schedule.rate(1), schedule.rate(2), schedule.rate(3)};
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(recipes, Bowl)

BOOST_DATA_TEST_CASE_F(Bowl, adam_w_decays_outside_its_moments, available_devices(), device) {
  // Adam's first step is the rate, whatever the gradient.
  expect_close(run("type: 'AdamW' momentum: 0.9 weight_decay: 0.5", device).weights,
               {4 - 0.1 - 0.2, 5 - 0.1 - 0.25}, 1e-6);
}

BOOST_DATA_TEST_CASE_F(Bowl, larc_takes_a_rate_from_the_norms, available_devices(), device) {
  const float ratio = std::sqrt(41.0F) / 5;
  const auto after = [](float rate) { return std::vector{4 - 3 * rate, 5 - 4 * rate}; };
  expect_close(run("larc: true larc_eta: 0.5 iter_size: 2", device).weights,
               after(0.1F * 0.5F * ratio), 1e-6);
  expect_close(run("larc: true larc_eta: 0.01 larc_policy: 'clip'", device).weights,
               after(0.01F * ratio), 1e-6);
  expect_close(run("larc: true larc_eta: 0.5 larc_policy: 'clip'", device).weights, after(0.1F),
               1e-6);
}

BOOST_AUTO_TEST_CASE(schedules_have_their_shapes) {
  expect_close(rates("lr_policy: 'cosine'"), {1, 0.853553F, 0.5, 0.146447F}, 1e-6);
  expect_close(rates("warmup_iter: 3"), {1 / 3.0F, 2 / 3.0F, 1, 1}, 1e-6);
  expect_close(rates("rampup_interval: 2 rampup_lr: 0.2"), {0.2F, 0.4F, 1, 1}, 1e-6);
  expect_close(rates("lr_policy: 'poly' power: 1 min_lr: 0.4"), {1, 0.75, 0.5, 0.4F}, 1e-6);
}

BOOST_DATA_TEST_CASE_F(Bowl, the_average_is_tested_saved_and_resumed,
                       boost::unit_test::data::make(available_devices()) *
                           (std::vector<std::string>{"", ".h5"}),
                       device, ending) {
  const std::string changes = fmt::format(
      "ema_decay: 0.15 max_iter: 2 snapshot: 1 test_interval: 2 test_iter: 1 test_initialization: "
      "false "
      "snapshot_format: {}",
      ending.empty() ? "BINARYPROTO" : "HDF5");
  // The distance from the goal goes 1, 0.9, 0.81, and the decay is 1/10 and then 0.15.
  const float left = 0.15F * (0.1F + 0.9F * 0.9F) + 0.85F * 0.81F;
  const Run whole = run(changes, device);
  expect_close(whole.weights, {1 + 3 * 0.81F, 1 + 4 * 0.81F}, 1e-6);
  expect_close(whole.tests, {12.5F * left * left}, 1e-6);
  expect_close(read_caffemodel("solver_iter_2_ema.caffemodel" + ending)[0].blobs[0].tensor.values,
               {1 + 3 * left, 1 + 4 * left}, 1e-6);
  expect_close(run(changes, device, {.snapshot = "solver_iter_1.solverstate" + ending}).tests,
               whole.tests, 0);
}

BOOST_AUTO_TEST_CASE(a_schedule_stays_at_its_end_past_max_iter) {
  for (const std::string policy : {"'cosine'", "'poly' power: 0.5", "'poly' power: 2"}) {
    const SolverConfig config("solver.prototxt", "max_iter: 4 min_lr: 0.01 lr_policy: " + policy);
    expect_close({Schedule(config).rate(7)}, {0.01F}, 0, policy);
  }
}

BOOST_AUTO_TEST_CASE(any_exception_in_a_test_gives_the_weights_back) {
  const Context context = make_context("cpu");
  StopFlags requests;
  int polls_left = 100;
  const auto poll = [&] {
    if (--polls_left == 0) throw std::logic_error("as from a script");
  };
  Solver solver(
      SolverConfig("solver.prototxt",
                   "ema_decay: 0.5 test_interval: 1 test_iter: 5 test_initialization: false"),
      context, {.requests = &requests, .poll = poll});
  solver.step(1);
  polls_left = 3;  // One comes before the test, and one after each of its batches.
  BOOST_CHECK_THROW(solver.step(1), std::logic_error);
  expect_close(solver.net().parameters().read({0, {1, 2}}).values, {3.7F, 4.6F}, 1e-6);
}

BOOST_AUTO_TEST_CASE(each_test_net_has_its_state) {
  write_file("net.prototxt", R"(
    layer { type: "DummyData" top: "y" include { stage: "a" } dummy_data_param { shape {} data_filler { value: 1 } } }
    layer { type: "DummyData" top: "y" include { min_level: 1 } dummy_data_param { shape {} data_filler { value: 2 } } }
    layer { type: "DummyData" top: "y" include { phase: TRAIN } dummy_data_param { shape {} } })");
  write_file(
      "solver.prototxt",
      "net: 'net.prototxt' lr_policy: 'fixed' snapshot_after_train: false "
      "test_interval: 1 test_iter: [1, 3] test_state { level: 1 } test_state { stage: 'a' }");
  BOOST_TEST(run("", "cpu").tests == (std::vector<float>{2, 1}));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
