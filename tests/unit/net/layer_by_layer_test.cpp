// The GPU's own program for a whole net, against the CPU after every step.
//
// Each step starts from the GPU's numbers on both devices. So rounding does not pile up, a flipped
// ReLU does not spread, and a failure names the layer that is at fault.
#include <cmath>

#include "compiler/step_metrics.h"
#include "graph/ops/attention.h"
#include "support/device_arrays.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/nets.h"
#include "support/reference_device.h"

namespace lockstep::test {
namespace {

struct SteppedNet {
  std::string name;
  Index batch;
  Precision precision;
  const char* precision_name;

  friend std::ostream& operator<<(std::ostream& out, const SteppedNet& net) {
    return out << net.name << " in " << net.precision_name;
  }
};

// Errors are shares of an array's length. A wrong step costs about 1.
//
// - A kernel may flip a ReLU that lies within a rounding of 0, and one among n costs 1/sqrt(n).
// - In TF32 a GPU may truncate the factors that the reference rounds, which costs under 1e-3.
// - In BF16 each of a few roundings costs up to 2e-3, and attention's backward pass has several.
double tolerance_of(const Step& reference, Precision precision) {
  const bool has_own_arithmetic =
      storage_of(precision) == DataType::Float32 && is_library_call(*reference.routines.front());
  return has_own_arithmetic ? 2e-3 : 2e-2;
}

// A net's forward and backward pass, compiled as `trainer` compiles it.
struct SteppedPass {
  SteppedPass(const SteppedNet& net, Context context)
      : test(parse_net(read_text(data_folder() / "benchmarks" / (net.name + ".prototxt"))),
             std::move(context), {.net = {.global_batch = net.batch}, .compile = {.tunes = true}},
             net.precision),
        compiled(test.net.compile({.mode = Mode::Backward})),
        steps(compiled->program().steps()) {
    const PassScalars scalars;
    stream.copy(test.net.executor().scalars(), &scalars, sizeof scalars);
    // A step may leave a part of an array alone, which is compared too.
    stream.clear(test.net.executor().scratch().get(), compiled->compiled().memory.scratch_bytes);
    stream.synchronize();
  }

  void run(const Step& step) {
    for (const auto& routine : step.routines) {
      const Buffer workspace =
          test.context.device->allocate(routine->workspace_bytes(), Memory::Device);
      routine->enqueue(stream, workspace.get());
      stream.synchronize();
    }
  }

  TestNet test;
  Stream& stream = test.net.executor().compute();
  std::shared_ptr<CompiledNet> compiled;
  const std::vector<Step>& steps;
};

// Returns the largest error of what the step writes, and gives the CPU the GPU's numbers.
double compare_step(SteppedPass& gpu, SteppedPass& cpu, std::size_t number) {
  const Step& step = gpu.steps[number];
  const Step& reference = cpu.steps[number];
  BOOST_REQUIRE(step.name == reference.name && step.accesses.size() == reference.accesses.size());
  gpu.run(step);
  cpu.run(reference);
  double worst = 0;
  for (std::size_t i = 0; i < step.accesses.size(); ++i) {
    const auto [start, bytes, writes, type] = reference.accesses[i];
    if (!writes || start == nullptr) continue;
    const std::vector<std::byte> actual = download_bytes(gpu.stream, step.accesses[i].start, bytes);
    worst = std::max(worst, relative_error(actual.data(), start, bytes / size_of(type), type));
    std::ranges::copy(actual, const_cast<std::byte*>(start));
  }
  return worst;
}

void expect_same_steps(const SteppedNet& net) {
  SteppedPass gpu(net, make_context("gpu"));
  SteppedPass cpu(net, {solo(), make_reference_device(*gpu.test.context.device)});
  BOOST_REQUIRE(gpu.steps.size() == cpu.steps.size());
  double worst = 0;
  for (std::size_t number = 0; number < gpu.steps.size(); ++number) {
    BOOST_TEST_MESSAGE("step " << number << ", "
                               << gpu.steps[number].name);  // Shows where a hang is.
    const double error = compare_step(gpu, cpu, number);
    const double tolerance = tolerance_of(cpu.steps[number], net.precision);
    BOOST_TEST(error <= tolerance, "step " << number << ", " << gpu.steps[number].name
                                           << ", differs by " << error << " of its length");
    worst = std::max(worst, error / tolerance);
  }
  const Net& ran = gpu.test.net;
  BOOST_TEST(ran.executor().download(ran.metrics() + StepMetrics::kLoss, 1)[0] >
             1);  // This shows that the pass has run.
  fmt::print("Compared: {} steps of {} in {}. The worst has {:.0f}% of its tolerance.\n",
             gpu.steps.size(), net.name, net.precision_name, 100 * worst);
}

const std::vector<SteppedNet> kSmallNets{{"mini_gpt", 2, Precision::Bf16, "BF16"},
                                         {"resnet20", 4, Precision::Bf16, "BF16"},
                                         {"resnet20", 4, Precision::Tf32, "TF32"},
                                         {"lenet", 8, Precision::Tf32, "TF32"}};

}  // namespace

BOOST_AUTO_TEST_SUITE(layer_by_layer, *boost::unit_test::precondition(has_gpu))

BOOST_DATA_TEST_CASE(small_nets, kSmallNets, net) { expect_same_steps(net); }

// These have the sizes that cuDNN and cuBLASLt meet in real training. They are slow on the
// simulator, so gpu-check names them, and `make test` does not.
BOOST_AUTO_TEST_CASE(resnet50, *boost::unit_test::disabled()) {
  expect_same_steps({"resnet50", 4, Precision::Bf16, "BF16"});
}

BOOST_AUTO_TEST_CASE(gpt2, *boost::unit_test::disabled()) {
  expect_same_steps({"gpt2", 1, Precision::Bf16, "BF16"});
}

BOOST_AUTO_TEST_CASE(fused_attention_gives_a_gpt_the_gradients_of_the_composed_form) {
  const std::string text = read_text(data_folder() / "benchmarks/mini_gpt.prototxt");
  const auto one_pass = [&](bool fuses, Precision precision) {
    TestNet test(parse_net(text), make_context("gpu"),
                 {.net = {.global_batch = 2}, .compile = {.fuse = fuses}}, precision);
    const auto& nodes = test.net.compile({.mode = Mode::Backward})->forward().graph.nodes;
    const auto is_fused = [](const Node& node) { return node.as<AttentionOp>() != nullptr; };
    BOOST_TEST(std::ranges::count_if(nodes, is_fused) == (fuses ? 2 : 0));
    return test.backward();
  };
  const Tensors composed = one_pass(false, Precision::Bf16);
  const Tensors fused = one_pass(true, Precision::Bf16);
  expect_close(fused.at("loss"), composed.at("loss"), 1e-3, "the losses");
  // Each form rounds a gradient some ten times by up to 2e-3, and nothing in a GPT can flip.
  fmt::print(
      "Compared: the gradients of fused and composed attention. The worst differs by {:.4f}.\n",
      expect_same_gradients(fused, composed, 2e-2));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
