// Schedules that would not do what their policy suggests.
#include <boost/test/unit_test.hpp>

#include "io/file.h"
#include "solver/schedule.h"
#include "support/expect.h"
#include "support/files.h"

namespace lockstep::test {
namespace {

SolverConfig config_with_schedule(const std::string& schedule) {
  write_file("solver.prototxt", "net: 'net.prototxt' base_lr: 0.1 max_iter: 100\n" + schedule);
  return SolverConfig("solver.prototxt");
}

}  // namespace

BOOST_AUTO_TEST_SUITE(schedule_mistakes)

BOOST_AUTO_TEST_CASE(each_mistake_gets_one_line_with_its_place) {
  const Scratch scratch;
  const std::map<std::string, std::string> mistakes{
      {"'multistep' gamma: 0.1", "has no stepvalue, so the rate never changes"},
      {"'poly'", "has no power"},
      {"'inv' gamma: 0.1", "has no power"},
      {"'inv' power: 1", "has no gamma"},
      {"'sigmoid' stepsize: 50", "half of base_lr"},
      {"'sigmoid' gamma: -0.1", "has no stepsize"},
      {"'exp' gamma: 1", "gamma is 1"},
      {"'step' stepsize: 9 gamma: 0", "drops to 0"},
      {"'exp' gamma: 0.1", "by iteration 50 the rate has fallen to 1e-50"},
      {"'step' gamma: 0.1 stepsize: 100", "stepsize 100 is not within the max_iter of 100"},
      {"'multistep' gamma: 0.1 stepvalue: [100, 200]", "100, so the rate never changes"},
      {"'multistep' gamma: 0.1 stepvalue: [50, 200]", "stepvalue 200 is not within"},
      {"'multistep' gamma: 0.1 stepvalue: [50, 20]", "Sort them"},
      {"'cosine' min_lr: 0.1", "cannot fall"},
      {"'fixed' gamma: 0.1", "\"fixed\" ignores gamma"},
      {"'cosine' power: 2", "reads it: inv, poly."},
      {"'multistep' gamma: 0.1 stepvalue: 5 stepsize: 5", "ignores stepsize"},
      {"'step' gamma: 0.1 stepsize: 50 stepvalue: 5", "ignores stepvalue"},
      {"'fixed' rampup_lr: 0.01", "no rampup_interval"},
      {"'fixed' warmup_iter: 101", "still rises"},
      {"'fixed' rampup_interval: 101", "still rises"}};
  for (const auto& [schedule, words] : mistakes) {
    const SolverConfig config = config_with_schedule("lr_policy: " + schedule);
    Schedule(config).require_gamma();
    const std::vector<std::string> lines = Schedule(config).likely_mistakes();
    BOOST_TEST_REQUIRE(lines.size() == 1U, schedule);
    expect_mentions(lines[0], {"solver.prototxt:2: ", words});
  }
}

BOOST_AUTO_TEST_CASE(a_sound_schedule_gets_none) {
  const Scratch scratch;
  for (const std::string schedule :
       {"'fixed' warmup_iter: 100", "'step' gamma: 0.1 stepsize: 99", "'exp' gamma: 0.9",
        "'multistep' gamma: 0.1 stepvalue: [50, 99]", "'exp10' stepsize: 200", "'poly' power: 9",
        "'inv' gamma: 0.1 power: 1", "'sigmoid' gamma: -1 stepsize: 80", "'cosine' min_lr: 0.01",
        "'fixed' rampup_interval: 5 rampup_lr: 0.01"}) {
    const SolverConfig config = config_with_schedule("lr_policy: " + schedule);
    BOOST_TEST(Schedule(config).likely_mistakes().empty(), schedule);
  }
}

BOOST_AUTO_TEST_CASE(a_gamma_that_would_end_or_reverse_the_learning_is_refused) {
  const Scratch scratch;
  for (const std::string schedule :
       {"'step' stepsize: 5", "'multistep' stepvalue: 5", "'exp'", "'exp' gamma: -0.9"}) {
    const SolverConfig config = config_with_schedule("lr_policy: " + schedule);
    expect_error([&] { Schedule(config).require_gamma(); }, {"solver.prototxt:2: ", "gamma"});
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
