// cuDNN plans for convolutions of every kind.
#include <boost/test/unit_test.hpp>
#include <map>

#include "gpu_back_end/planning.h"
#include "gpu_back_end/simulated_gpu.h"
#include "support/nets.h"

namespace lockstep::cuda {
namespace {

// The same stride, padding and dilation along every axis.
ConvolutionProblem convolution(Shape input, const Shape& weights, const Shape& output, Index stride,
                               Index pad, Index dilation = 1) {
  const auto all = [&](Index value) { return std::vector(input.rank() - 2, value); };
  return {ConvolutionPass::Forward, input, weights, output, all(stride), all(pad), all(dilation),
          Precision::Tf32};
}

ConvolutionProblem plain() {
  return convolution({32, 64, 56, 56}, {128, 64, 3, 3}, {32, 128, 56, 56}, 1, 1);
}

CudnnPlan usual_plan(const ConvolutionProblem& problem, const CudnnTarget& target = h100()) {
  return plan_by_heuristics(problem, {}, target).cudnn;
}

}  // namespace

BOOST_AUTO_TEST_CASE(every_kind_of_convolution_has_a_plan) {
  ConvolutionProblem uneven = convolution({2, 3, 9, 12}, {4, 3, 3, 2}, {2, 4, 5, 4}, 1, 0);
  uneven.stride = {2, 3};
  uneven.pad = {1, 0};
  uneven.dilation = {1, 2};
  const std::map<std::string, ConvolutionProblem> kinds{
      {"plain", plain()},
      {"strided", convolution({32, 3, 224, 224}, {64, 3, 7, 7}, {32, 64, 112, 112}, 2, 3)},
      {"stride past the kernel", convolution({2, 8, 9, 9}, {8, 8, 1, 1}, {2, 8, 3, 3}, 3, 0)},
      {"grouped", convolution({8, 96, 27, 27}, {256, 48, 5, 5}, {8, 256, 27, 27}, 1, 2)},
      {"depthwise", convolution({8, 144, 56, 56}, {144, 1, 3, 3}, {8, 144, 28, 28}, 2, 1)},
      {"depthwise, two each", convolution({2, 3, 8, 8}, {6, 1, 3, 3}, {2, 6, 6, 6}, 1, 0)},
      {"dilated", convolution({2, 64, 33, 33}, {64, 64, 3, 3}, {2, 64, 33, 33}, 1, 6, 6)},
      {"3-D", convolution({2, 16, 8, 14, 14}, {32, 16, 3, 3, 3}, {2, 32, 4, 7, 7}, 2, 1)},
      {"3-D, grouped", convolution({2, 6, 5, 5, 5}, {4, 3, 2, 2, 2}, {2, 4, 3, 3, 3}, 1, 0, 2)},
      {"odd channels", convolution({3, 5, 7, 7}, {7, 5, 3, 3}, {3, 7, 5, 5}, 1, 0)},
      {"all ones", convolution({1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1}, 1, 0)},
      {"pad past the kernel", convolution({2, 3, 4, 4}, {2, 3, 2, 2}, {2, 2, 9, 9}, 1, 3)},
      {"uneven axes", uneven}};
  for (const auto& [kind, problem] : kinds) {
    BOOST_TEST_CONTEXT(kind) { BOOST_TEST(planning_fault(problem) == ""); }
  }
}

BOOST_AUTO_TEST_CASE(fp32_passes_over_the_tensor_core_engine) {
  for (const ConvolutionPass pass : kPasses) {
    ConvolutionProblem problem = plain();
    problem.pass = pass;
    const CudnnPlan tf32 = usual_plan(problem);
    problem.precision = Precision::Fp32;
    BOOST_TEST(usual_plan(problem).engine() != tf32.engine());
  }
}

BOOST_AUTO_TEST_CASE(a_plan_keeps_to_the_workspace_limit) {
  ConvolutionProblem problem = plain();
  problem.precision = Precision::Fp32;
  CudnnTarget target = h100();
  BOOST_TEST(usual_plan(problem, target).workspace_bytes() > 0);
  target.workspace_limit = 0;
  BOOST_TEST(usual_plan(problem, target).workspace_bytes() == 0);
}

BOOST_AUTO_TEST_CASE(heuristics_fuse_an_epilogue_where_a_tensor_core_engine_is_ready) {
  const auto fuses = [](ConvolutionProblem problem, Precision precision, const EpilogueForm& form) {
    problem.precision = precision;
    return plan_by_heuristics(problem, form, h100()).has_epilogue;
  };
  for (const Precision precision : {Precision::Tf32, Precision::Bf16, Precision::Fp16}) {
    BOOST_TEST_INFO_SCOPE("precision " << static_cast<int>(precision));
    BOOST_TEST(fuses(plain(), precision, {.bias = true}));
    BOOST_TEST(fuses(plain(), precision, {.bias = true, .relu = true}));
    BOOST_TEST(fuses(plain(), precision, {true, storage_of(precision), true}));
    BOOST_TEST(!fuses(plain(), precision, {}));
    BOOST_TEST(!fuses(plain(), precision, {.bias = true, .relu = true, .ceiling = 6}));
  }
  BOOST_TEST(!fuses(plain(), Precision::Fp32, {.bias = true}));
  BOOST_TEST(!fuses(plain(), Precision::Bf16, {true, DataType::Float32, true}));
  BOOST_TEST(!fuses(convolution({8, 144, 56, 56}, {144, 1, 3, 3}, {8, 144, 28, 28}, 2, 1),
                    Precision::Bf16, {.bias = true}));
}

BOOST_AUTO_TEST_CASE(a_planted_wrong_window_stride_is_caught) {
  for (const ConvolutionPass pass : kPasses) {
    ConvolutionProblem problem = plain();
    problem.pass = pass;
    problem.stride = {1, 2};
    BOOST_CHECK_THROW(usual_plan(problem), Error);
  }
}

// cuDNN accepts all of these, so it is their results or their accesses that must give them away.
BOOST_FIXTURE_TEST_CASE(a_planted_wrong_memory_stride_is_caught, SimulatedGpu) {
  using namespace convolution_array;
  using Strides = ConvolutionStrides;
  CudnnLibrary cudnn(gpu, describe_gpu(gpu.id()));
  ConvolutionProblem problem = convolution({2, 4, 6, 6}, {8, 4, 3, 3}, {2, 8, 6, 6}, 1, 1);
  const auto results_with = [&](const Strides& strides) {
    const std::array counts{problem.input.count(), problem.weights.count(), problem.output.count()};
    std::array<float*, 3> arrays{};
    for (unsigned i = 0; i < 3; ++i) arrays[i] = upload(test::spread_values({counts[i]}, i).values);
    const auto engines = convolution_engines(problem, {}, strides, cudnn.target());
    run(*cudnn.routine(*std::ranges::find_if(engines, &CudnnPlan::build),
                       {{kInput, arrays[0]}, {kWeights, arrays[1]}, {kOutput, arrays[2]}}));
    const int written = problem.pass == ConvolutionPass::Forward        ? 2
                        : problem.pass == ConvolutionPass::DataGradient ? 0
                                                                        : 1;
    return download(arrays[written], counts[written]);
  };
  const Strides right{{144, 1, 24, 4}, {36, 1, 12, 4}, {288, 1, 48, 8}};
  const std::map<std::string, Strides> planted{
      {"channels-first input", {{144, 36, 6, 1}, right.weights, right.output}},
      {"transposed window", {right.input, {36, 1, 4, 12}, right.output}},
      {"channels-first weights", {right.input, {36, 9, 3, 1}, right.output}},
      {"gap between samples", {right.input, right.weights, {296, 1, 48, 8}}}};
  for (const ConvolutionPass pass : kPasses) {
    problem.pass = pass;
    const std::vector<float> expected = results_with(right);
    for (const auto& entry : planted) {
      double distance = 0;
      const std::string fault =
          fault_of([&] { distance = test::distance(results_with(entry.second), expected); });
      BOOST_TEST((distance > 0.1 || fault.find("out of bounds") != std::string::npos), entry.first);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_refusal_names_the_convolution) {
  const std::string fault =
      planning_fault(convolution({2, 7, 8, 8}, {4, 3, 1, 1}, {2, 4, 8, 8}, 1, 0));
  BOOST_TEST(fault.find("of 2x7x8x8 with weights of 4x3x1x1") != std::string::npos, fault);
}

}  // namespace lockstep::cuda
