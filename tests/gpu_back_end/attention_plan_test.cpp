// Which problems of attention cuDNN is given.
#include <boost/test/unit_test.hpp>

#include "device/cuda/attention_plans.h"
#include "gpu_back_end/planning.h"
#include "support/expect.h"

namespace lockstep::cuda {
namespace {

constexpr AttentionProblem kVit{32, 12, 197, 197, 64, false, Precision::Bf16};
constexpr AttentionProblem kGpt{.batch = 8,
                                .heads = 12,
                                .queries = 1024,
                                .keys = 1024,
                                .head_size = 64,
                                .causal = true,
                                .precision = Precision::Fp16,
                                .packed = true};
constexpr AttentionProblem kCross{2, 3, 5, 77, 40, false, Precision::Bf16};

}  // namespace

BOOST_AUTO_TEST_SUITE(attention_plans)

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

BOOST_AUTO_TEST_CASE(attention_that_is_rejected_or_unsafe_has_its_reason_and_no_plan) {
  const auto expect_refusal = [](const AttentionProblem& problem, const std::string& reason) {
    test::expect_error([&] { attention_engines(problem, h100()); }, {reason});
    BOOST_TEST(AttentionPlans().find(problem, h100()) == nullptr);
  };
  expect_refusal({2, 3, 5, 5, 12, false, Precision::Bf16}, "multiple of 8");
  expect_refusal({2, 3, 5, 5, 64, false, Precision::Tf32}, "BF16 and FP16");
  expect_refusal({2, 3, 5, 1, 64, false, Precision::Bf16}, "a single key");
  expect_refusal({65536, 1, 5, 5, 64, false, Precision::Bf16}, "at most 65535");
  expect_refusal({1, 65536, 5, 5, 64, false, Precision::Bf16}, "at most 65535");
  BOOST_TEST(AttentionPlans().find({65535, 1, 5, 2, 64, false, Precision::Bf16}, h100()) !=
             nullptr);
}

BOOST_AUTO_TEST_CASE(only_so_many_shapes_are_compiled_and_those_stay) {
  AttentionPlans plans;
  const auto is_fused = [&](Index keys) {
    return plans.find({1, 1, 4, keys, 8, false, Precision::Bf16}, h100()) != nullptr;
  };
  for (Index keys = 1; keys < 70; ++keys) BOOST_TEST(is_fused(keys) == (2 <= keys && keys <= 65));
  BOOST_TEST(is_fused(2));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace lockstep::cuda
