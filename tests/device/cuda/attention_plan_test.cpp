// cuDNN's engines for attention. They are compiled at run time, so cuDNN offers them only where it
// finds a driver, for which the toolkit's stub will do. They cannot be loaded through that.
#include <boost/test/unit_test.hpp>

#include "device/cuda/attention_plans.h"
#include "h100.h"

namespace lockstep::cuda {
namespace {

constexpr AttentionProblem kVit{32, 12, 197, 197, 64, false, Precision::Bf16};
constexpr AttentionProblem kGpt{8, 12, 1024, 1024, 64, true, Precision::Fp16};
constexpr AttentionProblem kCross{2, 3, 5, 77, 40, false, Precision::Bf16};

}  // namespace

BOOST_AUTO_TEST_SUITE(with_stub, *boost::unit_test::disabled())

BOOST_AUTO_TEST_CASE(attention_has_engines_in_both_directions) {
  for (AttentionProblem problem : {kVit, kGpt, kCross}) {
    for (const bool backward : {false, true}) {
      for (const bool deterministic : {false, true}) {
        problem.backward = backward;
        problem.deterministic = deterministic;
        BOOST_TEST(!attention_engines(problem, h100()).empty(),
                   problem.keys << " keys, backward " << backward << ", fixed " << deterministic);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(attention_finds_the_heads_within_each_token) {
  using namespace attention_array;
  AttentionProblem problem = kCross;
  problem.backward = true;
  const CudnnPlan plan = attention_engines(problem, h100()).at(0);
  for (const Id id : {kQuery, kOutput, kOutputGradient, kQueryGradient})
    BOOST_TEST(plan.strides_of(id) == (std::vector<Index>{600, 40, 120, 1}));
  for (const Id id : {kKeyGradient, kValueGradient})
    BOOST_TEST(plan.strides_of(id) == (std::vector<Index>{9240, 40, 120, 1}));
  BOOST_TEST(plan.strides_of(kLogSums) == (std::vector<Index>{15, 5, 1, 1}));
}

BOOST_AUTO_TEST_CASE(attention_that_cudnn_rejects_has_no_engine) {
  for (const AttentionProblem& problem :
       {AttentionProblem{2, 3, 5, 5, 12, false, Precision::Bf16},
        AttentionProblem{2, 3, 5, 5, 64, false, Precision::Tf32},
        AttentionProblem{0, 3, 5, 5, 64, false, Precision::Bf16},
        AttentionProblem{2, 3, 1, 1, 64, false, Precision::Bf16, false, true}})
    BOOST_TEST(attention_engines(problem, h100()).empty());
}

BOOST_AUTO_TEST_CASE(attention_whose_engines_do_not_load_has_no_plan) {
  BOOST_TEST(!attention_engines(kCross, h100()).empty());
  BOOST_TEST(AttentionPlans().find(kCross, h100()) == nullptr);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace lockstep::cuda
