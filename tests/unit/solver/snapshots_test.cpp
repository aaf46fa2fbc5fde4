#include <random>

#include "formats/caffe/snapshot_files.h"
#include "io/file.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

std::vector<int> stored_iterations() {
  std::vector<int> found;
  for (int i = 0; i <= 20; ++i) {
    const bool has_state = fs::exists(fmt::format("solver_iter_{}.solverstate", i));
    BOOST_TEST(has_state == fs::exists(fmt::format("solver_iter_{}.caffemodel", i)));
    if (has_state) found.push_back(i);
  }
  return found;
}

const std::vector<std::string> kFormats{"BINARYPROTO", "HDF5", "SAFETENSORS"};

}  // namespace

BOOST_AUTO_TEST_SUITE(snapshots)

BOOST_DATA_TEST_CASE(a_run_that_is_stopped_again_and_again_is_the_same_run,
                     boost::unit_test::data::make(available_devices()) * kFormats, device, format) {
  const SmoothProject project;
  const Context context = make_context(device);
  const SolverConfig config = project.config(
      "deterministic: true average_loss: 4 ema_decay: 0.9 type: 'Adam' iter_size: 2 test_interval: "
      "4 "
      "test_iter: 2 snapshot_format: " +
      format);
  const Run whole = train(config, context);
  std::map<int, float> losses;
  std::map<int, float> tests;
  int starts = 0;
  for (bool is_done = false; !is_done; ++starts) {
    StopFlags requests;
    Solver solver(config, context,
                  {.resume = true,
                   .requests = &requests,
                   .on_loss =
                       [&](int iteration, float loss) {
                         losses[iteration] = loss;
                         requests.stop = requests.snapshot = iteration % 3 == 0 || requests.stop;
                       },
                   .on_test = [&](int iteration, int /*net*/,
                                  const Evaluation& result) { tests[iteration] = result.loss; }});
    is_done = solver.solve();
  }
  BOOST_TEST(starts > 4);
  const auto values_of = [](const std::map<int, float>& numbers) {
    std::vector<float> values;
    for (const auto& [iteration, value] : numbers) values.push_back(value);
    return values;
  };
  expect_close(values_of(losses), whole.losses, 0);
  expect_close(values_of(tests), whole.tests, 0);
}

BOOST_DATA_TEST_CASE(resume_passes_over_any_damage, kFormats, format) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  const SolverConfig config = project.config("snapshot: 10 snapshot_format: " + format);
  const Run whole = train(config, context);
  const auto resumed_at = [&] { return Solver(config, context, {.resume = true}).iteration(); };
  BOOST_TEST(resumed_at() == 20);
  std::mt19937 random(1);
  const SnapshotPaths last("solver", 20, config->snapshot_format());
  for (const std::string& path : {last.state, last.weights}) {
    const std::string bytes = read_text(path);
    for (int i = 0; i < 10; ++i) {
      write_file(path, bytes.substr(0, i * (random() % bytes.size()) / 10));
      BOOST_TEST(resumed_at() == 10);
      // An HDF5 file is mostly padding.
      if (format == "HDF5" && path == last.state) continue;
      std::string changed = bytes;
      changed[bytes.size() / 3 + 4 * i] ^= 4;
      write_file(path, changed);
      BOOST_TEST(resumed_at() == 10);
    }
    fs::remove(path);
    BOOST_TEST(resumed_at() == 10);
    write_file(path, bytes);
  }
}

BOOST_AUTO_TEST_CASE(snapshot_keep_spares_the_best_also_across_a_restart) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  write_file("solver_iter_1.solverstate", "of another run");
  write_file("solver_iter_1.caffemodel", "of another run");
  // The rate grows until the run gets worse.
  const std::string changes =
      "snapshot: 2 test_interval: 2 snapshot_keep: 2 lr_policy: 'exp' gamma: 1.6 ";
  std::map<float, int> by_loss;
  for (const char* end : {"max_iter: 14", "max_iter: 20"}) {
    Solver(project.config(changes + end), context,
           {.resume = !by_loss.empty(),
            .on_test =
                [&](int iteration, int /*net*/, const Evaluation& result) {
                  if (iteration > 0) by_loss[result.loss] = iteration;
                }})
        .solve();
  }
  const int best = by_loss.begin()->second;
  BOOST_TEST_REQUIRE(best < 14);
  BOOST_TEST(stored_iterations() == (std::vector{1, best, 18, 20}),
             boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(a_run_that_goes_back_saves_and_keeps_its_new_snapshots) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  const std::string start = Solver(project.config("snapshot_prefix: 'start'"), context).snapshot();
  Solver solver(project.config("snapshot_after_train: true snapshot_keep: 1"), context);
  solver.solve();
  fs::remove("solver_iter_20.solverstate");
  solver.restore(start);
  solver.solve();
  BOOST_TEST(stored_iterations() == std::vector{20});

  solver.restore(start);
  solver.step(3);
  BOOST_TEST(fs::exists(solver.snapshot()));
}

BOOST_AUTO_TEST_CASE(snapshot_minutes_saves_by_the_clock) {
  const SmoothProject project;
  train(project.config("snapshot_minutes: 60"), make_context("cpu"));
  BOOST_TEST(stored_iterations().empty());
  train(project.config("snapshot_minutes: 1e-9"), make_context("cpu"));
  BOOST_TEST(stored_iterations().size() >= 9U);
}

BOOST_AUTO_TEST_CASE(by_default_the_clock_adds_snapshots_of_which_the_last_two_stay) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  BOOST_TEST(SolverOptions().default_snapshot_minutes == 15);
  train(project.config("max_iter: 10"), context, {.default_snapshot_minutes = 1e-9});
  BOOST_TEST(stored_iterations().empty());  // That run may not snapshot at all.
  // With `display`, a request is seen in the iteration that carries it.
  const std::string changes = "display: 1 snapshot: 7 snapshot_after_train: true ";
  train(project.config(changes + "max_iter: 10"), context, {.default_snapshot_minutes = 1e-9});
  BOOST_TEST(stored_iterations() == (std::vector{7, 8, 9, 10}), boost::test_tools::per_element());
  train(project.config(changes), context, {.resume = true, .default_snapshot_minutes = 1e-9});
  BOOST_TEST(stored_iterations() == (std::vector{7, 10, 14, 18, 19, 20}),
             boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(only_a_rank_that_stays_slow_is_named_and_only_once) {
  const auto waiting_for = [](int slow) {
    std::vector<Waits> waits(3, {.for_collectives = 0.4});
    if (slow >= 0) waits[slow].for_collectives = 0.1;
    return waits;
  };
  SlowRankFinder finder;
  std::vector<int> named;
  for (const int slow : {-1, -1, -1, 0, 1, 0, 0, -1, 0, 2, 2, 2, 2})
    named.push_back(finder.add(waiting_for(slow)).value_or(-1));
  BOOST_TEST(std::ranges::count(named, -1) == 12);
  BOOST_TEST(named[11] == 2);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
