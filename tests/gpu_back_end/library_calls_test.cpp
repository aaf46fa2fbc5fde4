// Mistakes in calls of cuBLASLt and cuDNN, and a product that cuBLASLt refuses.
#include "device/gpu_backend.h"
#include "gpu_back_end/simulated_gpu.h"

namespace lockstep::cuda {
namespace {

struct LibraryCalls : SimulatedGpu {
  // The back end's module has streams of its own.
  void run_with(Routine& routine, void* workspace) const {
    routine.enqueue(*own_stream, workspace);
    own_stream->synchronize();
  }

  void run_once(Routine& routine) {
    run_with(routine, uninitialised<std::byte>(routine.workspace_bytes()));
  }

  std::unique_ptr<Routine> multiply(float* result, const Epilogue& epilogue = {}) const {
    return device->plan(
        MatrixProduct{2, 2, 2, ones, false, ones, false, result, Precision::Fp32, 1, epilogue});
  }

  std::unique_ptr<Routine> convolve(float* input, float* output) const {
    const Shape image{1, 4, 2, 2};
    return device->plan({ConvolutionPass::Forward,
                         image,
                         {4, 4, 1, 1},
                         image,
                         {1, 1},
                         {0, 0},
                         {1, 1},
                         Precision::Fp32},
                        {input, ones, output});
  }

  std::unique_ptr<Device> device = load_gpu_backend().open(gpu.id());
  std::unique_ptr<Stream> own_stream = device->make_stream(Priority::Normal);
  float* ones = upload(std::vector<float>(16, 1));
  float* room = upload(std::vector<float>(4096));
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(library_calls, LibraryCalls)

BOOST_AUTO_TEST_CASE(an_epilogue_that_cublas_refuses_runs_as_a_kernel) {
  const Epilogue epilogue{.bias = upload(std::vector<float>{1, -5}), .relu = true};
  control.failing_call = "cublasLtMatmulAlgoGetHeuristic";
  run_once(*multiply(room, epilogue));
  BOOST_TEST(control.failing_call.empty());
  BOOST_TEST(download(room, 4) == (std::vector<float>{3, 0, 3, 0}));
}

BOOST_AUTO_TEST_CASE(an_output_that_overlaps_an_input_is_caught) {
  expect_fault([&] { run_once(*multiply(ones)); }, {"overlaps an operand"});
  expect_fault([&] { run_once(*convolve(room, room + 4)); }, {"overlaps the tensor"});
}

BOOST_AUTO_TEST_CASE(a_workspace_that_is_misaligned_too_small_or_in_use_is_caught) {
  const auto product = multiply(room);
  expect_fault([&] { run_with(*product, room + 65); }, {"workspace", "not aligned"});
  expect_fault([&] { run_with(*product, uninitialised<float>(1)); }, {"out of bounds"});
  run_with(*product, room);
  expect_fault([&] { download(room, 4); }, {"uninitialised"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::cuda
