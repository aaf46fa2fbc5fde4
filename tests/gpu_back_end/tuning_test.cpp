// The choice among cuDNN's real engines, by a clock that the test controls.
#include <boost/test/unit_test.hpp>

#include "core/error.h"
#include "gpu_back_end/planning.h"
#include "support/files.h"

namespace lockstep::cuda {

struct TuningFixture {
  // Each call stands for a new process. The trial of the given number is the quickest.
  ConvolutionPlan plan(std::size_t quickest, const EpilogueForm& epilogue = {}) {
    tried.clear();
    TuningCache cache(file);
    return plan_convolution(problem, epilogue, target, cache, [&](const ConvolutionPlan& trial) {
      tried.push_back(trial);
      if (tried.size() <= failures) fail("there is no memory.");
      return tried.size() == quickest + 1 ? 1.0 : 2.0;
    });
  }

  std::string usual() const { return plan_by_heuristics(problem, {}, target).name(); }

  test::Scratch scratch;
  std::filesystem::path file = scratch.path() / "tuning";
  CudnnTarget target = h100();
  ConvolutionProblem problem{.pass = ConvolutionPass::Forward,
                             .input = {32, 64, 56, 56},
                             .weights = {128, 64, 3, 3},
                             .output = {32, 128, 56, 56},
                             .stride = {1, 1},
                             .pad = {1, 1},
                             .dilation = {1, 1},
                             .precision = Precision::Tf32,
                             .tuning = Tuning::Timed};
  std::size_t failures = 0;
  std::vector<ConvolutionPlan> tried;
};

BOOST_FIXTURE_TEST_SUITE(tuning, TuningFixture)

BOOST_AUTO_TEST_CASE(the_quickest_wins_and_is_remembered) {
  const std::string winner = plan(2).name();
  BOOST_TEST_REQUIRE(tried.size() > 2U);
  BOOST_TEST(tried.size() <= 10U);
  BOOST_TEST(tried[0].name() == usual());
  BOOST_TEST(winner == tried[2].name());
  BOOST_TEST(winner != usual());
  BOOST_TEST(plan(0).name() == winner);
  BOOST_TEST(tried.empty());
}

BOOST_AUTO_TEST_CASE(whatever_the_winner_depends_on_calls_for_new_trials) {
  plan(0);
  for (const auto& change : std::vector<std::function<void()>>{
           [&] { target.card = "H200"; }, [&] { target.workspace_limit /= 2; },
           [&] { problem.precision = Precision::Bf16; },
           [&] { problem.pass = ConvolutionPass::DataGradient; },
           [&] {
             problem.pad = problem.dilation = {2, 2};
           }}) {
    change();
    plan(0);
    BOOST_TEST(!tried.empty());
  }
}

BOOST_AUTO_TEST_CASE(a_deterministic_or_untimed_problem_ignores_clock_and_cache) {
  plan(2);
  problem.deterministic = true;
  BOOST_TEST(plan(2).name() == usual());
  BOOST_TEST(tried.empty());
  problem.deterministic = false;
  problem.tuning = Tuning::Heuristic;
  BOOST_TEST(plan(2).name() == usual());
  BOOST_TEST(tried.empty());
}

BOOST_AUTO_TEST_CASE(trials_keep_to_the_workspace_limit) {
  problem.precision = Precision::Fp32;
  const auto largest = [&] {
    plan(0);
    Index bytes = -1;
    for (const ConvolutionPlan& trial : tried)
      bytes = std::max(bytes, trial.cudnn.workspace_bytes());
    return bytes;
  };
  BOOST_TEST(largest() > 0);
  target.workspace_limit = 0;
  BOOST_TEST(largest() == 0);
}

BOOST_AUTO_TEST_CASE(a_trial_that_fails_is_passed_over) {
  failures = 1;
  const std::string winner = plan(0).name();
  BOOST_TEST(winner == tried.at(1).name());
}

BOOST_AUTO_TEST_CASE(without_any_trial_the_heuristics_choose_and_nothing_is_remembered) {
  failures = 100;
  BOOST_TEST(plan(2).name() == usual());
  BOOST_TEST(!exists(file));
}

BOOST_AUTO_TEST_CASE(a_remembered_engine_that_is_gone_calls_for_new_trials) {
  plan(0);
  const std::string lines = test::read_text(file);
  TuningCache(file).store(lines.substr(1, lines.find('\t') - 1), "eng999");
  const std::string winner = plan(1).name();
  BOOST_TEST(winner == tried.at(1).name());
}

BOOST_AUTO_TEST_CASE(an_epilogue_is_fused_only_if_that_is_quicker) {
  plan(0);
  const EpilogueForm epilogue{.bias = true, .relu = true};
  BOOST_TEST(plan(0, epilogue).has_epilogue);
  const auto fused = std::ranges::count(tried, true, &ConvolutionPlan::has_epilogue);
  BOOST_TEST(plan(fused, epilogue).has_epilogue);  // As remembered.
  remove(file);
  BOOST_TEST(!plan(fused, epilogue).has_epilogue);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace lockstep::cuda
