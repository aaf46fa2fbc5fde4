#include "io/file.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/golden.h"
#include "support/nets.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

// All but those of two ranks, and the one where the MPI fork and BVLC Caffe disagree.
std::vector<std::string> solver_cases() {
  std::vector<std::string> names = entries_of("golden/solvers");
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with("fork_2ranks") || name == "fork_shared_params";
  });
  return names;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(solver)

BOOST_AUTO_TEST_CASE(no_case_drops_out_unnoticed) { BOOST_TEST(solver_cases().size() == 32U); }

BOOST_DATA_TEST_CASE(runs_are_those_of_caffe,
                     boost::unit_test::data::make(available_devices()) * solver_cases(), device,
                     name) {
  expect_golden_solver(name, make_context(device));
}

BOOST_DATA_TEST_CASE(a_resumed_run_is_the_uninterrupted_one, available_devices(), device) {
  const SmoothProject project;
  const Context context = make_context(device);
  write_file("solver.prototxt",
             "net: 'net.prototxt' base_lr: 0.01 momentum: 0.9 max_iter: 20 "
             "lr_policy: 'multistep' gamma: 0.5 stepvalue: [5, 12] test_interval: 5 test_iter: 1 "
             "snapshot: 7 snapshot_prefix: 'first/run' precision: FP32");
  const Run whole = train(project.config(), context);
  fs::rename("first", "moved");
  const Run rest = train(project.config(), context, {.snapshot = "moved/run_iter_7.solverstate"});
  const double tolerance = context.device->is_gpu() ? 1e-5 : 0;  // cuDNN may sum in any order.
  expect_close(rest.weights, whole.weights, tolerance);
  expect_close(rest.losses, {whole.losses.begin() + 7, whole.losses.end()}, tolerance);
  expect_close(rest.tests, {whole.tests.begin() + 2, whole.tests.end()}, tolerance);
}

BOOST_DATA_TEST_CASE(a_test_without_test_iter_takes_each_sample_once, available_devices(), device) {
  const SmoothProject project;
  const Run in_fives = train(project.config("test_interval: 10"), make_context(device));
  project.replace("batch_size: 5", "batch_size: 16");
  const Run at_once = train(project.config("test_interval: 10 test_iter: 1"), make_context(device));
  BOOST_TEST(in_fives.tests.size() == 3U);
  expect_close(in_fives.tests, at_once.tests, 1e-5);
}

BOOST_DATA_TEST_CASE(a_run_that_diverges_stops_and_saves_nothing_broken, available_devices(),
                     device) {
  const SmoothProject project;
  expect_error([&] { train(project.config("base_lr: 1e30 snapshot: 5"), make_context(device)); },
               {"the loss is NaN in iteration ", "base_lr"});
  BOOST_TEST(!fs::exists("solver_iter_5.caffemodel"));
}

// The fork decays such a parameter once for each use, which is all that differs in the next step.
BOOST_AUTO_TEST_CASE(a_state_of_the_fork_with_shared_parameters_resumes) {
  const WorkingDirectory in_case(data_folder() / "golden/solvers/fork_shared_params");
  const Run run = train(SolverConfig("solver.prototxt", "snapshot: 0 snapshot_after_train: false"),
                        make_context("cpu"), {.snapshot = "expected_iter_6.solverstate"});
  const std::string log = read_text("losses.txt");
  expect_close({run.losses[0]}, {std::stof(log.substr(log.find("\n6 ") + 3))}, 1e-4);
  expect_close({run.losses[1]}, {std::stof(log.substr(log.find("\n7 ") + 3))}, 5e-4);
}

BOOST_AUTO_TEST_CASE(a_resumed_layer_never_falls_back_to_its_filler) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  train(project.config("snapshot: 20"), context);
  project.replace("name: \"conv2\"", "");
  expect_error(
      [&] { train(project.config(), context, {.snapshot = "solver_iter_20.solverstate"}); },
      {"no weights for the layer"});
  expect_error([&] { Solver(project.config("snapshot: 20 snapshot_format: HDF5"), context); },
               {"net.prototxt:14", "name of its own"});
}

BOOST_AUTO_TEST_CASE(the_seed_decides_the_run) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  const Run first = train(project.config(), context);
  BOOST_TEST(distance(train(project.config(), context), first) == 0);
  BOOST_TEST(distance(train(project.config("random_seed: 2"), context), first) > 0.1);
}

BOOST_AUTO_TEST_CASE(a_field_switches_each_optimising_pass_off) {
  const SmoothProject project;
  project.replace(R"(type: "BN")", R"(type: "TanH")");  // It takes any layout.
  const Context context = make_context("cpu");
  const auto size_of_program = [&](const std::string& changes) {
    Solver solver(project.config(changes), context);
    const auto program = solver.net().compile({.mode = Mode::Update});
    return std::pair{program->program().steps().size(), activation_bytes(program->compiled())};
  };
  const Run usual = train(project.config(), context);
  for (const char* field : {"fuse: false", "propagate_layouts: false", "reuse_memory: false"}) {
    BOOST_TEST((size_of_program(field) > size_of_program("")), field);
    BOOST_TEST(distance(train(project.config(field), context), usual) <= 1e-5, field);
  }
}

BOOST_AUTO_TEST_CASE(a_change_replaces_a_list) {
  const SmoothProject project;
  write_file("solver.prototxt", "net: 'net.prototxt' device_id: [0, 1, 2] max_iter: 3");
  const SolverConfig config = project.config("device_id: 5");
  BOOST_TEST(config.device_request().ids == std::vector{5});
  BOOST_TEST(config->max_iter() == 3);
}

BOOST_AUTO_TEST_CASE(a_wrong_setting_is_named_with_its_place) {
  const SmoothProject project;
  const std::map<std::string, std::string> mistakes{
      {"lr_policy: 'stpe'", "--set: lr_policy \"stpe\" is unknown. Did you mean \"step\"?"},
      {"lr_policy: 'step'", "needs a stepsize"},
      {"type: 'Nestrov'", "\"Nesterov\"?"},
      {"iter_size: 0", "iter_size must be at least 1"},
      {"global_batch_size: 0", "a sample for each rank"},
      {"train_net: 'net.prototxt'", "exactly one of"},
      {"test_interval: 1 test_iter: 1 test_state {} test_state {}", "once for each test net"},
      {"snapshot: 1 snapshot_prefix: 'net.prototxt/run'",
       "snapshot_prefix: cannot write net.prototxt/run"}};
  for (const auto& mistake : mistakes) {
    expect_error([&] { Solver(project.config(mistake.first), make_context("cpu")); },
                 {mistake.second});
  }
  expect_error([] { SolverConfig("net.prototxt"); }, {"describes a net, not a solver"});
}

BOOST_AUTO_TEST_CASE(the_solver_or_else_the_types_of_nvcaffe_choose_the_precision,
                     *boost::unit_test::precondition(has_gpu)) {
  const auto gpu = make_context("gpu").device;
  const auto chosen = [&](const std::string& in_solver, const std::string& in_net) {
    const Scratch scratch;
    write_file("solver.prototxt", "net_param {} lr_policy: 'fixed' " + in_solver);
    const NetSetup setup = SolverConfig("solver.prototxt").net_setup(1, proto::TRAIN, {});
    return precision_for(setup.compile.precision, parse_net(in_net), *gpu);
  };
  BOOST_TEST((chosen("", "") == Precision::Tf32));
  BOOST_TEST(
      (chosen("", "default_forward_type: FLOAT16 default_forward_math: FLOAT") == Precision::Fp16));
  BOOST_TEST((chosen("", "default_forward_math: FLOAT") == Precision::Fp32));
  BOOST_TEST((chosen("precision: BF16", "default_forward_type: FLOAT16") == Precision::Bf16));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
