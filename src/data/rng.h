// The random choices for one sample, one after another.
#pragma once

#include <limits>
#include <random>

#include "core/random.h"

namespace lockstep::inline data {

class Rng {
 public:
  explicit Rng(RandomKey key) : key_(key) {}

  // The interface that the distributions of <random> need.
  using result_type = std::uint32_t;
  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }
  result_type operator()() {
    if (drawn_ % 4 == 0) words_ = key_.words(0, drawn_ / 4);
    return words_[drawn_++ % 4];
  }

  Index below(Index bound) { return lockstep::below(bound, (*this)()); }
  double between(double least, double most) {
    return least + (most - least) * unit_interval((*this)());
  }
  bool chance(double probability) { return between(0, 1) < probability; }

  double beta(double alpha) {
    std::gamma_distribution gamma(alpha);
    const double first = gamma(*this);
    const double both = first + gamma(*this);
    return both > 0 ? first / both : 1;
  }

 private:
  RandomKey key_;
  RandomWords words_{};
  std::uint64_t drawn_ = 0;
};

}  // namespace lockstep::inline data
