// Whole nets on every other device against the CPU.
#include "support/expect.h"
#include "support/files.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

struct WholeNet {
  std::string name;
  Index batch;
  double gradient_tolerance;

  friend std::ostream& operator<<(std::ostream& out, const WholeNet& net) {
    return out << net.name;
  }
};

// The loss is continuous, so rounding barely moves it. Gradients jump when rounding flips a ReLU or
// a maximum. Between oneDNN's SSE4.1, AVX and AVX2 code, losses differ by up to 2e-6, and a blob's
// gradient by up to 3.4% of its length in the two deep nets. The small nets had no flip; one among
// a layer's n values costs about 1/sqrt(n), or 1%. A lost or misplaced gradient costs about 100%.
constexpr double kWholeLossTolerance = 1e-4;
const std::vector<WholeNet> kWholeNets{
    {"lenet", 8, 0.03}, {"resnet20", 8, 0.03}, {"resnet50", 2, 0.15}, {"mobilenet_v2", 2, 0.15}};

Tensors one_pass(const WholeNet& net, const std::string& device) {
  const std::string text = read_text(data_folder() / "benchmarks" / (net.name + ".prototxt"));
  return TestNet(text, device, {.net = {.global_batch = net.batch}}).backward();
}

}  // namespace

BOOST_AUTO_TEST_SUITE(devices_agree)

BOOST_DATA_TEST_CASE(a_pass_gives_the_loss_and_gradients_of_the_cpu, kWholeNets, net) {
  std::vector<std::string> others = available_devices();
  std::erase(others, "cpu");
  if (others.empty()) return fmt::print("SKIPPED: {}, for want of a second device\n", net.name);
  const Tensors expected = one_pass(net, "cpu");
  for (const std::string& device : others) {
    BOOST_TEST_CONTEXT("on " << device) {
      const Tensors actual = one_pass(net, device);
      expect_close(actual.at("loss"), expected.at("loss"), kWholeLossTolerance, "the losses");
      expect_same_gradients(actual, expected, net.gradient_tolerance);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
