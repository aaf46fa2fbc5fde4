// Whole nets on every other device against the CPU.
#include <cmath>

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

Tensors one_pass(const WholeNet& net, const std::string& device,
                 Precision precision = Precision::Fp32) {
  const std::string text = read_text(data_folder() / "benchmarks" / (net.name + ".prototxt"));
  // As `trainer` runs on a GPU: only timing chooses the engines that cuDNN compiles at run time.
  const bool tunes = device == "gpu" && precision == Precision::Tf32;
  return TestNet(parse_net(text), make_rank(device), {.global_batch = net.batch, .tunes = tunes},
                 precision)
      .backward();
}

double length_of(const Tensor& tensor) {
  double squares = 0;
  for (const double value : tensor.values) squares += value * value;
  return std::sqrt(squares);
}

double length_of_difference(const Tensor& actual, const Tensor& expected) {
  BOOST_REQUIRE(actual.values.size() == expected.values.size());
  double squares = 0;
  const float* other = actual.values.data();
  for (const double value : expected.values) {
    const double difference = *other++ - value;
    squares += difference * difference;
  }
  return std::sqrt(squares);
}

// Blob by blob, so that a fault in a small one does not drown in the large ones.
void expect_same_gradients(const Tensors& actual, const Tensors& expected, double tolerance) {
  std::map<std::string, double> lengths;
  double whole = 0;
  for (const auto& [name, gradient] : expected) {
    if (name.starts_with("d ")) whole = std::hypot(whole, lengths[name] = length_of(gradient));
  }
  BOOST_REQUIRE(whole > 0);
  // A bias that the next batch norm removes has a gradient of rounding noise alone.
  const double noise = 1e-4 * whole;
  double worst = 0;
  for (const auto& [name, length] : lengths) {
    const double error =
        length_of_difference(actual.at(name), expected.at(name)) / (length + noise);
    if (!(error <= tolerance)) BOOST_ERROR(name << " differs by " << error << " of its length");
    worst = std::max(worst, error);
  }
  BOOST_TEST_MESSAGE("the worst gradient differs by " << worst << ", of " << tolerance);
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

// TF32 is a GPU's default. It rounds each factor by up to 5e-4, which flips some ReLUs.
BOOST_DATA_TEST_CASE(tf32_stays_near_the_cpu, available_devices(), device) {
  for (const WholeNet& net : {kWholeNets[0], kWholeNets[1]}) {
    const Tensors expected = one_pass(net, "cpu");
    const Tensors actual = one_pass(net, device, Precision::Tf32);
    expect_close(actual.at("loss"), expected.at("loss"), 5e-3, "the losses");
    expect_same_gradients(actual, expected, 0.25);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
