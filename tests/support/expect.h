// Checks of numbers and of messages.
#pragma once

#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/tensor.h"

namespace lockstep::test {

// The largest |a - b| / (1 + |b|). Infinite for a NaN, or for different sizes.
double distance(std::span<const float> actual, std::span<const float> expected);

void expect_close(const std::vector<float>& actual, const std::vector<float>& expected,
                  double tolerance, const std::string& what = "values");
void expect_close(const Tensor& actual, const Tensor& expected, double tolerance,
                  const std::string& what = "values");

// Compares those named "d ..." one by one, so that a fault in a small one does not drown in the
// large ones. Returns the largest difference, as a share of its gradient's length.
double expect_same_gradients(const Tensors& actual, const Tensors& expected, double tolerance);

void expect_mentions(const std::string& text, const std::vector<std::string>& fragments);
// Expects an Error whose message holds each of the fragments.
void expect_error(const std::function<void()>& body, const std::vector<std::string>& fragments);

}  // namespace lockstep::test
