#include "support/golden.h"

#include <fstream>

#include "formats/caffe/snapshot_files.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

constexpr double kAfterTraining = 1e-4;

// The last word of each line that is for iteration `first` or a later one.
std::vector<float> logged(const std::string& path, int first = 0) {
  std::vector<float> values;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (std::stoi(line) >= first) values.push_back(std::stof(line.substr(line.rfind(' '))));
  }
  return values;
}

template <class Message>
Message decoded(const std::string& path) {
  Message message;
  BOOST_TEST(message.ParseFromString(read_text(path)));
  return message;
}

void expect_same_snapshot(const std::string& prefix, int iteration, const std::string& ending) {
  const std::string ours = fmt::format("{}_iter_{}", prefix, iteration);
  const std::string theirs = fmt::format("expected_iter_{}", iteration);
  const auto actual = read_caffemodel(ours + ".caffemodel" + ending);
  const auto expected = read_caffemodel(theirs + ".caffemodel" + ending);
  BOOST_TEST_REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    BOOST_TEST(actual[i].name == expected[i].name);
    BOOST_TEST_REQUIRE(actual[i].blobs.size() == expected[i].blobs.size());
    for (std::size_t k = 0; k < actual[i].blobs.size(); ++k) {
      expect_close(actual[i].blobs[k].tensor, expected[i].blobs[k].tensor, kAfterTraining,
                   actual[i].name);
    }
  }

  const proto::SolverState state = read_solverstate(ours + ".solverstate" + ending);
  const proto::SolverState wanted = read_solverstate(theirs + ".solverstate" + ending);
  BOOST_TEST(state.iter() == wanted.iter());
  BOOST_TEST(state.current_step() == wanted.current_step());
  BOOST_TEST_REQUIRE(state.history_size() == wanted.history_size());
  for (int i = 0; i < state.history_size(); ++i) {
    expect_close(from_proto(state.history(i)).tensor, from_proto(wanted.history(i)).tensor,
                 kAfterTraining, "histories");
  }
}

std::vector<float> stored_steps(const std::string& path) {
  std::vector<float> steps;
  const auto model = decoded<proto::NetParameter>(path);
  for (const auto& layer : model.layer()) {
    for (const auto& blob : layer.blobs())
      steps.insert(steps.end(), blob.diff().begin(), blob.diff().end());
  }
  return steps;
}

}  // namespace

void expect_golden_solver(const std::string& name, const Context& context,
                          const std::string& changes) {
  const Scratch scratch;
  const WorkingDirectory in_case(data_folder() / "golden/solvers" / name);
  const std::string prefix = context.world.all_gather((scratch.path() / "out").string())[0];
  const SolverConfig config(
      "solver.prototxt", fmt::format("snapshot_prefix: '{}' precision: FP32 {}", prefix, changes));
  const int middle = config->snapshot();
  const std::string ending = config->snapshot_format() == proto::SolverParameter::HDF5 ? ".h5" : "";

  Run run = train(config, context, {.weights = {"init.caffemodel"}});
  run.losses.pop_back();  // The files leave out the one after the last update.
  expect_close(run.losses, logged("losses.txt"), kAfterTraining, "losses");
  expect_close(run.tests, logged("test.txt"), kAfterTraining, "test outputs");
  Schedule schedule(config);
  for (int i = 0; const float rate : logged("lr.txt")) {
    BOOST_TEST(schedule.rate(i++) == rate, boost::test_tools::tolerance(1e-4F));
  }
  if (context.world.is_root()) {
    expect_same_snapshot(prefix, middle, ending);
    expect_same_snapshot(prefix, config->max_iter(), ending);
  }
  if (config->snapshot_diff()) {
    expect_close(stored_steps(fmt::format("{}_iter_{}.caffemodel", prefix, middle)),
                 stored_steps(fmt::format("expected_iter_{}.caffemodel", middle)), kAfterTraining,
                 "steps");
  }

  Run resumed = train(config, context,
                      {.snapshot = fmt::format("expected_iter_{}.solverstate{}", middle, ending)});
  resumed.losses.pop_back();
  expect_close(
      resumed.losses,
      logged(fs::exists("losses_resumed.txt") ? "losses_resumed.txt" : "losses.txt", middle),
      kAfterTraining, "resumed losses");
}

}  // namespace lockstep::test
