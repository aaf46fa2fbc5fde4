// What snapshot_format: SAFETENSORS adds to the guarantees of snapshots_test.cpp.
#include <cmath>

#include "formats/safetensors.h"
#include "io/file.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

const std::string kStreamed = " snapshot_format: SAFETENSORS ";
const std::string kRichSolver = "deterministic: true type: 'Adam' ema_decay: 0.9 test_interval: 5 ";

// Trains to iteration 10, and returns the path of the state.
std::string first_half(const SolverConfig& config, const Context& context) {
  Solver solver(config, context);
  solver.step(10);
  return solver.snapshot();
}

std::vector<std::string> files_starting_with(const std::string& start) {
  std::vector<std::string> names;
  for (const fs::path& path : fs::directory_iterator(".")) {
    if (path.filename().string().starts_with(start)) names.push_back(path.filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(streamed_snapshots)

BOOST_DATA_TEST_CASE(a_frozen_body_takes_no_room_in_the_state, available_devices(), device) {
  const Scratch scratch;
  write_file("solver.prototxt", R"(lr_policy: "fixed" base_lr: 0.01 type: "Adam" net_param {
    layer { name: "data" type: "DummyData" top: "x" dummy_data_param { shape { dim: [2, 1024] } } }
    layer { name: "body" type: "InnerProduct" bottom: "x" top: "h" param { lr_mult: 0 } param { lr_mult: 0 }
      inner_product_param { num_output: 1024 weight_filler { value: 0.01 } } }
    layer { name: "head" type: "InnerProduct" bottom: "h" top: "y" loss_weight: 1
      inner_product_param { num_output: 10 weight_filler { value: 0.01 } } } })");
  constexpr Index kHeadBytes = Index{1024 + 1} * 10 * 4;
  const Context context = make_context(device);
  for (const auto& [more, copies] : {std::pair{"", 2}, {"ema_decay: 0.9", 3}}) {
    const std::string state =
        first_half(SolverConfig("solver.prototxt", kStreamed + more), context);
    const Index overhead = static_cast<Index>(fs::file_size(state)) - copies * kHeadBytes;
    BOOST_TEST((overhead > 0 && overhead < 2000), overhead);
  }
  const Tensor body =
      Safetensors("solver_iter_10_ema.safetensors").open("body.weight").read_whole();
  BOOST_TEST((body.values == Tensor({1024, 1024}, 0.01F).values));
}

// Caffe's format has zeros for a frozen parameter, by position.
BOOST_DATA_TEST_CASE(other_layers_may_be_frozen_after_resuming, available_devices(), device) {
  const Context context = make_context(device);
  const auto run = [&](const std::string& format) {
    const SmoothProject project;
    const std::string frozen = "param { lr_mult: 0 } param { lr_mult: 0 } ";
    project.replace(R"(name: "conv1")", frozen + R"(name: "conv1")");
    const std::string state = first_half(project.config(kRichSolver + format), context);
    project.replace(frozen, "");
    project.replace(R"(name: "fc")", frozen + R"(name: "fc")");
    return train(project.config(kRichSolver), context, {.snapshot = state});
  };
  BOOST_TEST(distance(run(kStreamed), run("")) == 0);
}

BOOST_AUTO_TEST_CASE(restoring_clears_a_history_that_the_snapshot_lacks) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  const std::string frozen = "param { lr_mult: 0 } ";
  project.replace(R"(name: "fc")", frozen + R"(name: "fc")");
  const std::string state = first_half(project.config(kStreamed), context);
  project.replace(frozen, "");

  Solver solver(project.config(kStreamed + "snapshot_prefix: 'thawed'"), context);
  solver.step(2);
  solver.restore(state);
  const Tensor history = Safetensors(solver.snapshot()).open("history/0/fc.weight").read_whole();
  BOOST_TEST((history.values == Tensor({4, 32}).values));
}

BOOST_AUTO_TEST_CASE(layers_need_no_names_of_their_own) {
  const SmoothProject project;
  project.replace(R"(name: "conv2")", R"(name: "conv1")");
  project.replace(R"(name: "scale1")", "");
  project.replace(R"(name: "fc")", "");
  project.replace(R"(name: "norm1")", R"(name: "\xC4")");  // These two are not UTF-8.
  project.replace(R"(name: "norm2")", R"(name: "\xD6")");
  const Context context = make_context("cpu");
  const SolverConfig config = project.config(kRichSolver + kStreamed);
  const std::string state = first_half(config, context);
  expect_close(train(config, context, {.snapshot = state}).weights, train(config, context).weights,
               0);
  const Safetensors weights("solver_iter_10.safetensors");
  for (const char* name : {"conv1.weight", "conv1#2.weight", ".bias", "#2.bias", "%C4.0"})
    BOOST_TEST(weights.contains(name), name);
}

BOOST_AUTO_TEST_CASE(a_name_that_two_blobs_would_have_is_refused_before_the_first_step) {
  const SmoothProject project;
  project.replace(R"(name: "fc")", R"(name: "fc" param { name: "conv1.weight" })");
  const Context context = make_context("cpu");
  const std::string saving = "snapshot_after_train: true";
  expect_error([&] { const Solver solver(project.config(saving + kStreamed), context); },
               {"\"conv1.weight\" is taken"});
  const SolverConfig config = project.config(saving);
  const std::string state = first_half(config, context);
  expect_close(train(config, context, {.snapshot = state}).weights, train(config, context).weights,
               0);
}

BOOST_AUTO_TEST_CASE(a_run_may_change_its_format_and_prunes_each) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  const Run whole = train(project.config(kRichSolver), context);
  Run last;
  for (int end = 0;
       const char* format : {"SAFETENSORS", "HDF5", "SAFETENSORS", "BINARYPROTO", "SAFETENSORS"}) {
    const std::string changes = fmt::format(
        "deterministic: true type: 'Adam' ema_decay: 0.9 snapshot: 4 snapshot_keep: 1 "
        "snapshot_format: {} max_iter: {}",
        format, end += 4);
    last = train(project.config(changes), context, {.resume = true});
    BOOST_TEST(last.losses.size() == 4U);
  }
  expect_close(last.weights, whole.weights, 0);
  BOOST_TEST(files_starting_with("solver_iter") ==
                 (std::vector<std::string>{"solver_iter_20.safetensors",
                                           "solver_iter_20.solverstate.safetensors",
                                           "solver_iter_20_ema.safetensors"}),
             boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(what_is_not_finite_leaves_no_file) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  Solver solver(project.config(kStreamed), context);
  ParameterStore& parameters = solver.net().parameters();
  const ParameterUse& use = parameters.of_layer(1)[0];
  parameters.write(use, Tensor(use.shape, NAN));
  expect_error([&] { solver.snapshot(); }, {"\"conv1\"", "no longer finite"});
  BOOST_TEST(files_starting_with("solver_").empty());
  BOOST_TEST(!fs::exists("solver.partial"));
}

BOOST_AUTO_TEST_CASE(each_file_is_refused_in_the_place_of_the_other) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  const std::string state = first_half(project.config(kStreamed), context);
  expect_error([&] { train(project.config(), context, {.weights = {state}}); }, {"--snapshot"});
  expect_error(
      [&] { train(project.config(), context, {.snapshot = "solver_iter_10.safetensors"}); },
      {"Pass weights to --weights"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
