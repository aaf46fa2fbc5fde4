#include "support/expect.h"

#include <cmath>

#include "lockstep/error.h"

namespace lockstep::test {
namespace {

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

}  // namespace

double distance(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(1.0 * actual[i] - expected[i]) / (1 + std::abs(expected[i]));
    if (std::isnan(error)) return INFINITY;
    largest = std::max(largest, error);
  }
  return largest;
}

void expect_close(const std::vector<float>& actual, const std::vector<float>& expected,
                  double tolerance, const std::string& what) {
  const double error = distance(actual, expected);
  BOOST_TEST(error <= tolerance, what << " differ by " << error << ", past " << tolerance);
}

void expect_close(const Tensor& actual, const Tensor& expected, double tolerance,
                  const std::string& what) {
  BOOST_TEST(to_string(actual.shape) == to_string(expected.shape),
             "the shapes of " << what << " differ");
  expect_close(actual.values, expected.values, tolerance, what);
}

double expect_same_gradients(const Tensors& actual, const Tensors& expected, double tolerance) {
  std::map<std::string, double> lengths;
  double squares = 0;
  for (const auto& [name, gradient] : expected) {
    if (name.starts_with("d ")) squares += std::pow(lengths[name] = length_of(gradient), 2);
  }
  BOOST_REQUIRE(squares > 0);
  // A bias that the next batch norm removes has a gradient of rounding noise alone.
  const double noise = 1e-4 * std::sqrt(squares);
  double worst = 0;
  for (const auto& [name, length] : lengths) {
    const double error =
        length_of_difference(actual.at(name), expected.at(name)) / (length + noise);
    if (!(error <= tolerance)) BOOST_ERROR(name << " differs by " << error << " of its length");
    worst = std::max(worst, error);
  }
  BOOST_TEST_MESSAGE("the worst gradient differs by " << worst << ", of " << tolerance);
  return worst;
}

void expect_mentions(const std::string& text, const std::vector<std::string>& fragments) {
  for (const std::string& fragment : fragments) {
    BOOST_TEST(text.find(fragment) != std::string::npos,
               "<" << fragment << "> is not in: " << text);
  }
}

void expect_error(const std::function<void()>& body, const std::vector<std::string>& fragments) {
  try {
    body();
    BOOST_ERROR("there was no error about " << fragments.at(0));
  } catch (const Error& error) {
    expect_mentions(error.what(), fragments);
  }
}

}  // namespace lockstep::test
