#include <regex>

#include "formats/database_writer.h"
#include "formats/lmdb.h"
#include "io/file.h"
#include "programs/command.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

struct Mistake {
  std::string name;
  std::string flags;
  std::vector<std::string> message;
  std::string in_net;  // Replaced by the next.
  std::string typed;

  friend std::ostream& operator<<(std::ostream& out, const Mistake& mistake) {
    return out << mistake.name;
  }
};

// clang-format off
const std::vector<Mistake> kMistakes{
    {"misspelt field", "--cpu", {"net.prototxt:9:", "\"num_output\"?"}, "num_output: 4", "num_outptu: 4"},
    {"unknown type", "--cpu", {"net.prototxt:19: layer \"drop\"", "\"Dropout\"?"}, "Dropout", "DropOut"},
    {"missing net", "--cpu --set 'net: \"gone\"'", {"gone: No such file", "working directory"}},
    {"missing data", "--cpu", {"layer \"data\"", "gone/data.mdb"}, "\"train\"", "\"gone\""},
    {"missing bottom", "--cpu", {"layer \"conv2\"", "\"pool1\"?"}, "bottom: \"pool1\"", "bottom: \"pol1\""},
    {"shapes", "--cpu", {"layer \"loss\"", "need 12 labels", "12x3x8x8"}, "bottom: \"label\"", "bottom: \"data\""},
    {"label", "--cpu", {"layer \"loss\"", "label 3,", "0 to 2"}, "param { num_output: 4 w", "param { num_output: 3 w"},
    {"foreign weights", "--cpu --weights golden/layers/Scale-channel/weights.caffemodel", {"for no layer", "conv1"}},
    {"state as weights", "--cpu --weights golden/solvers/sgd/expected_iter_6.solverstate", {"Pass it to --snapshot"}},
    {"weights as state", "--cpu --snapshot golden/solvers/sgd/init.caffemodel", {"Pass it to --weights"}},
    {"no gpu", "--set 'solver_mode: GPU'", {"solver_mode asks for a GPU", "--cpu"}},
    {"nan", "--cpu --set 'base_lr: 1e30'", {"NaN in iteration "}},
    {"flag", "--cpu --wieghts a", {"\"--weights\"?"}},
    {"rank 0 alone", "--cpu --set 'snapshot: 1 snapshot_prefix: \"net.prototxt/a\"'", {"cannot write"}},
};
// clang-format on

void expect_one_error(const Outcome& outcome, const std::vector<std::string>& message) {
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(occurrences(outcome.output, "error: ") == 1, outcome.output);
  BOOST_TEST(occurrences(outcome.output, "Signal") + occurrences(outcome.output, "MPI_ABORT") == 0,
             outcome.output);
  expect_mentions(outcome.output, message);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(trainer)

BOOST_DATA_TEST_CASE(a_mistake_gives_one_message_and_status_1,
                     boost::unit_test::data::make(kMistakes) * (std::vector{0, 3}), mistake,
                     ranks) {
  const SmoothProject project;
  fs::create_directory_symlink(data_folder() / "golden", "golden");
  if (!mistake.in_net.empty()) project.replace(mistake.in_net, mistake.typed);
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  expect_one_error(run_command("trainer --solver solver.prototxt " + mistake.flags, ranks),
                   mistake.message);
}

BOOST_AUTO_TEST_CASE(a_mistake_before_the_log_has_started_is_one_line) {
  const Scratch scratch;
  write_file("file", "");
  for (const std::string flags : {"--log_dir logs --wieghts a", "--log_dir file/logs"}) {
    const Outcome outcome = run_command("trainer " + flags);
    expect_one_error(outcome, {});
    BOOST_TEST(occurrences(outcome.output, "\n") == 1, outcome.output);
  }
}

BOOST_AUTO_TEST_CASE(a_fault_in_one_loader_ends_all_ranks) {
  const SmoothProject project;
  const LmdbReader good("train");
  DatabaseWriter bad("bad");
  for (int i = 0; i < 50; ++i) bad.put(fmt::format("{:02}", i), i == 40 ? "\xFF" : good.record(i));
  bad.finish();
  project.replace("\"train\" backend: LMDB batch_size: 12 shuffle: true", "\"bad\" batch_size: 12");
  expect_one_error(run_command("trainer --cpu --solver solver.prototxt", 2),
                   {"rank 1 (", "bad, record 40"});
}

BOOST_AUTO_TEST_CASE(the_log_has_the_lines_of_caffe_once) {
  const SmoothProject project;
  const auto [status, log] = run_command(
      "trainer train -cpu -solver=solver.prototxt --set 'display: 10 test_interval: 20 test_iter: 1"
      " snapshot_after_train: true'",
      2);
  BOOST_TEST(status == 0);
  const std::string number = R"([-+.e\d]+)";
  for (const std::string& line : std::vector<std::string>{
           "Solving smooth", R"(Iteration 20, Testing net \(#0\))",
           fmt::format(R"(Iteration 10 \({0} iter/s, {0}s/10 iters\), loss = {0})", number),
           "Iteration 10, lr = 0.01", "Iteration 20, loss = " + number, "Optimization Done."}) {
    const std::regex pattern(R"(\nI\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.cpp:\d+\] )" + line +
                             "\n");
    BOOST_TEST(std::distance(std::sregex_iterator(log.begin(), log.end(), pattern), {}) == 1, line);
  }
  expect_mentions(
      log,
      {"2 ranks, connected by MPI", "Rank 1: ", "Random seed: 1", "Effective batch: 24 ",
       "9.60 epochs", "2 synchronised, 0 per rank, 0 frozen", "reads 10 samples of a set of 16",
       "]     Train net output #0: loss = ", " (* 1 = ", "]     Test net output #0: loss = "});
  BOOST_TEST(fs::exists("solver_iter_20.solverstate"));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
