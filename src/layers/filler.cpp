#include "layers/filler.h"

#include <numeric>

#include "core/error.h"

namespace lockstep::inline layers {
namespace {

// As in Caffe, whatever the layer or its groups.
float fan(const proto::FillerParameter& filler, const Shape& shape) {
  const auto per = [&](int axis) {
    return static_cast<float>(axis < shape.rank() ? shape.with(axis, 1).count() : shape.count());
  };
  if (filler.variance_norm() == proto::FillerParameter::FAN_IN) return per(0);
  if (filler.variance_norm() == proto::FillerParameter::FAN_OUT) return per(1);
  return (per(0) + per(1)) / 2;
}

Tensor drawn(const Distribution& distribution, const Shape& shape, RandomKey key) {
  Tensor tensor(shape);
  RandomWords words{};
  for (Index i = 0; i < std::ssize(tensor.values); ++i) {
    if (i % 4 == 0) words = key.words(0, i / 4);
    tensor.values[i] = distribution.draw(words, static_cast<int>(i % 4));
  }
  return tensor;
}

Tensor sparse_gaussian(const proto::FillerParameter& filler, const Shape& shape, RandomKey key) {
  Tensor tensor = drawn(Distribution::gaussian(filler.mean(), filler.std()), shape, key);
  const Tensor mask = drawn(sparsity_mask(filler, shape), shape, key.with("mask"));
  std::ranges::transform(tensor.values, mask.values, tensor.values.begin(), std::multiplies());
  return tensor;
}

// Each slice along axis 0 sums to 1.
Tensor positive_unitball(const Shape& shape, RandomKey key) {
  Tensor tensor = drawn(Distribution::uniform(0x1p-24F, 1), shape, key);
  const Index length = shape.count(1);
  for (auto row = tensor.values.begin(); row != tensor.values.end(); row += length) {
    const auto total = static_cast<float>(std::accumulate(row, row + length, 0.0));
    std::for_each(row, row + length, [total](float& value) { value /= total; });
  }
  return tensor;
}

Tensor bilinear(const Shape& shape) {
  const Index size = shape[3];
  const auto reach = static_cast<float>(divide_up(size, 2));
  const auto tent = [&](Index i) {
    return 1 - std::abs(static_cast<float>(i) - static_cast<float>(size - 1) / 2) / reach;
  };
  Tensor tensor(shape);
  for (Index i = 0; i < shape.count(); ++i)
    tensor.values[i] = tent(i % size) * tent(i / size % size);
  return tensor;
}

}  // namespace

proto::FillerParameter constant_filler(float value) {
  proto::FillerParameter filler;
  filler.set_value(value);
  return filler;
}

void check_filler(const proto::FillerParameter& filler, const Shape& shape) {
  const std::vector<std::string> known{"constant", "uniform",  "gaussian",         "xavier",
                                       "msra",     "bilinear", "positive_unitball"};
  const std::string& type = filler.type();
  if (std::ranges::count(known, type) == 0) {
    fail("there is no filler \"{}\".{}", type, suggestion(type, known));
  }
  if (filler.sparse() >= 0 && type != "gaussian") fail("only the gaussian filler can be sparse.");
  if (filler.std() < 0) fail("the filler's std must not be negative.");
  if (type == "uniform" && filler.min() > filler.max()) fail("the filler's min is above its max.");
  if (type == "bilinear" && (shape.rank() != 4 || shape[2] != shape[3])) {
    fail("the bilinear filler needs square 2-D kernels, but the blob is {}.", shape);
  }
  constexpr Index kWidestBilinear = 4096;
  if (type == "bilinear" && shape[3] > kWidestBilinear) {
    fail("the bilinear filler takes sides of at most {}, but the blob is {}.", kWidestBilinear,
         shape);
  }
}

bool is_random(const proto::FillerParameter& filler) {
  return filler.type() != "constant" && filler.type() != "bilinear";
}

std::optional<Distribution> distribution_of(const proto::FillerParameter& filler,
                                            const Shape& shape) {
  const std::string& type = filler.type();
  if (type == "uniform") return Distribution::uniform(filler.min(), filler.max());
  if (type == "gaussian" && filler.sparse() < 0) {
    return Distribution::gaussian(filler.mean(), filler.std());
  }
  if (type == "msra") return Distribution::gaussian(0, std::sqrt(2 / fan(filler, shape)));
  if (type != "xavier") return std::nullopt;
  const float bound = std::sqrt(3 / fan(filler, shape));
  return Distribution::uniform(-bound, bound);
}

Distribution sparsity_mask(const proto::FillerParameter& filler, const Shape& shape) {
  return Distribution::bernoulli(static_cast<float>(filler.sparse()) / static_cast<float>(shape[0]),
                                 1);
}

Tensor fill(const proto::FillerParameter& filler, const Shape& shape, RandomKey key) {
  check_filler(filler, shape);
  if (const auto distribution = distribution_of(filler, shape))
    return drawn(*distribution, shape, key);
  if (filler.type() == "gaussian") return sparse_gaussian(filler, shape, key);
  if (filler.type() == "positive_unitball") return positive_unitball(shape, key);
  if (filler.type() == "bilinear") return bilinear(shape);
  return Tensor(shape, filler.value());
}

}  // namespace lockstep::inline layers
