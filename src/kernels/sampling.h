// Choosing the next token from its logits.
#pragma once

#include "core/random.h"
#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// What one request asks of the sampler. The settings are those of Sampling.
struct SamplingRow {
  float repetition_penalty = 1;
  float temperature = 0;
  std::int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  std::int32_t first_row = 0;  // Of its text, in the cache.
  std::int32_t length = 0;     // Of its text, and so the position of the new token.
  RandomKey key = {};
};

// Stands for the token of logits that are not finite.
inline constexpr int kNoToken = -1;

// Keeps each token in its row of the cache, for the repetition penalty. A column is a token.
struct RecordTokens : ScalarMapKernel {
  const float* tokens;
  const float* rows;  // -1 for padding.
  float* history;

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> lanes) {
      const float row = rows[lanes.column];
      if (row >= 0) history[static_cast<Index>(row)] = tokens[lanes.column];
    };
  }
};

// A row is a request, and a column a token. Each token's weight, exp(logit / temperature), is
// divided by an exponential random number, and the largest quotient wins. That is the largest of
// the logits plus Gumbel noise, so a rounding error changes the token only at a near tie.
struct SampleTokens : SweepKernel {
  static constexpr float kLeftOut = -1;  // Below any quotient.

  TypedPointer logits;
  const SamplingRow* settings;
  const float* history;
  float* scratch;  // Rows x 2 x vocabulary.
  float* tokens;
  Index vocabulary;

  LOCKSTEP_HOST_DEVICE void operator()(Index row, const auto& sweep) const {
    const SamplingRow own = settings[row];
    float* const scores = scratch + 2 * row * vocabulary;
    const bool is_finite = penalize(logits + row * vocabulary, own, scores, sweep);
    const Index token = !is_finite             ? kNoToken
                        : own.temperature == 0 ? first_largest(scores, sweep)
                                               : draw(own, scores, scores + vocabulary, sweep);
    sweep.for_each(1, [&](Index /*first*/) { tokens[row] = static_cast<float>(token); });
  }

  // Returns whether all logits are finite.
  LOCKSTEP_HOST_DEVICE bool penalize(TypedPointer given, const SamplingRow& own, float* scores,
                                     const auto& sweep) const {
    const float zero = sweep.reduce(Sum(), [=](auto lanes) {
      const auto x = lanes.load(given);
      lanes.store(scores, x);
      return x * 0;
    });
    const float penalty = own.repetition_penalty;
    // A token that the text repeats gets the same score each time.
    sweep.for_each(penalty != 1 ? own.length : 0, [&](Index position) {
      const auto token = static_cast<Index>(history[own.first_row + position]);
      scores[token] = given[token] > 0 ? given[token] / penalty : given[token] * penalty;
    });
    return zero == 0;
  }

  LOCKSTEP_HOST_DEVICE static float largest_of(const float* values, const auto& sweep) {
    return sweep.reduce(Largest(), [=](auto lanes) { return lanes.load(values); });
  }

  LOCKSTEP_HOST_DEVICE static Index first_largest(const float* values, const auto& sweep) {
    const float largest = largest_of(values, sweep);
    return static_cast<Index>(-sweep.reduce(Largest(), [=](auto lanes) {
      return if_equal(lanes.load(values), largest, 0 - lanes.columns(), -INFINITY);
    }));
  }

  LOCKSTEP_HOST_DEVICE static float weight_above(float floor, const float* weights,
                                                 const auto& sweep) {
    return sweep.reduce(Sum(), [=](auto lanes) {
      const auto weight = lanes.load(weights);
      return if_greater(weight, floor, weight, 0);
    });
  }

  // Returns how far below the largest score the top k reach, with any that tie with the last. It
  // bisects the bits of that distance, which are in the order of its values.
  LOCKSTEP_HOST_DEVICE static float reach_of_top(int k, const float* scores, float largest,
                                                 const auto& sweep) {
    auto high = std::bit_cast<std::int32_t>(INFINITY);
    for (std::int32_t low = -1; high - low > 1;) {
      const std::int32_t middle = low + (high - low) / 2;
      const float count = sweep.reduce(Sum(), [=](auto lanes) {
        return if_greater(largest - lanes.load(scores), std::bit_cast<float>(middle), 0, 1);
      });
      (count < static_cast<float>(k) ? low : high) = middle;
      if (count == static_cast<float>(k)) break;
    }
    return std::bit_cast<float>(high);
  }

  // The small ones decide the race, so they take all 32 bits and a series for -log(1 - u).
  template <int N>
  LOCKSTEP_HOST_DEVICE static Pack<N> exponential_noise(const SamplingRow& own, Lanes<N> lanes) {
    Pack<N> u;
    RandomWords words{};
    for (int lane = 0; lane < N; ++lane) {
      if (lane % 4 == 0) words = own.key.words(own.length, (lanes.column + lane) / 4);
      const auto word = static_cast<float>(words[(lanes.column + lane) % 4]);
      u[lane] = fminf((word + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
    }
    return if_greater(u, 0x1p-8F, 0 - logarithm(1 - u), u + 0.5F * u * u);
  }

  // `weights` holds the scores at first. Top-p needs no sort: a winner that it leaves out takes all
  // lighter tokens with it, and the best of the others is tried next.
  LOCKSTEP_HOST_DEVICE Index draw(const SamplingRow& own, float* weights, float* quotients,
                                  const auto& sweep) const {
    const float largest = largest_of(weights, sweep);
    const bool has_top_k = own.top_k > 0 && own.top_k < vocabulary;
    const float reach = has_top_k ? reach_of_top(own.top_k, weights, largest, sweep) : INFINITY;
    sweep.map([&]<int N>(Lanes<N> lanes) {
      const Pack<N> gap = largest - lanes.load(weights);
      const Pack<N> weight = if_greater(gap, reach, 0, exponential((0 - gap) / own.temperature));
      lanes.store(weights, weight);
      const Pack<N> is_kept = if_greater(own.min_p, weight, 0, weight);
      bool keeps_any = false;
      for (int lane = 0; lane < N; ++lane) keeps_any |= is_kept[lane] > 0;
      lanes.store(quotients,
                  keeps_any
                      ? if_greater(is_kept, 0, weight / exponential_noise(own, lanes), kLeftOut)
                      : Pack<N>(kLeftOut));
    });
    if (own.top_p >= 1) return first_largest(quotients, sweep);
    const float nucleus = own.top_p * weight_above(0, weights, sweep);
    while (true) {
      const Index token = first_largest(quotients, sweep);
      const float weight = weights[token];
      if (const float ahead = weight_above(weight, weights, sweep); ahead < nucleus || ahead == 0)
        return token;
      sweep.map([=](auto lanes) {
        lanes.store(quotients,
                    if_greater(lanes.load(weights), weight, lanes.load(quotients), kLeftOut));
      });
    }
  }
};

}  // namespace lockstep::inline kernels
