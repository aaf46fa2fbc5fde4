#include "support/expect.h"

#include <cmath>

#include "lockstep/error.h"

namespace lockstep::test {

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
