// The solver's whole update, in one sweep over the parameter arenas.
#pragma once

#include <cmath>

#include "kernels/pass_scalars.h"
#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// Parameters start at multiples of this many floats, which also aligns them for the libraries.
inline constexpr Index kParameterBlock = 64;

enum class UpdateRule { Sgd, Nesterov, AdaGrad, RmsProp, AdaDelta, Adam, AdamW };

// How LARC applies a blob's local learning rate.
enum class LocalRate { None, Scale, Clip };

LOCKSTEP_HOST_DEVICE double integer_power(double base, int exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

struct UpdateSettings {
  int histories() const { return rule >= UpdateRule::AdaDelta ? 2 : 1; }
  bool needs_norm() const { return clip_norm >= 0 || max_grad_norm > 0 || scales_loss; }

  // The factors for update number t, counting from 1 and leaving out skipped updates.
  LOCKSTEP_HOST_DEVICE UpdateFactors factors(int t) const {
    const float root = sqrtf(static_cast<float>(1 - integer_power(square_momentum, t)));
    // The average's window starts out short, so that it soon forgets the initial weights.
    const float early_gain = 9 / (static_cast<float>(t) + 9);
    return {.bias_correction = root / static_cast<float>(1 - integer_power(momentum, t)),
            // PyTorch adds epsilon after the bias correction, and Caffe's Adam before it.
            .delta = rule == UpdateRule::AdamW ? delta * root : delta,
            .average_gain = fmaxf(1 - average_decay, early_gain)};
  }

  UpdateRule rule = UpdateRule::Sgd;
  float momentum = 0;
  float square_momentum = 0;  // rms_decay, or Adam's momentum2.
  float delta = 0;
  float weight_decay = 0;
  bool l1_decay = false;
  float gradient_scale = 1;  // Averages the sum over iter_size.
  float clip_norm = -1;      // Limits the norm of the summed gradient. Negative for none.
  float max_grad_norm = 0;   // Limits the norm of the averaged gradient. 0 for none.
  float average_decay = 0;   // 0 for no moving average of the weights.
  LocalRate local_rate = LocalRate::None;
  float trust = 0;           // larc_eta.
  bool scales_loss = false;  // If set, an overflowed gradient leaves the weights unchanged.
  bool keep_step = false;    // Leaves each step in place of its gradient, as Caffe does.
};

LOCKSTEP_HOST_DEVICE bool has_overflowed(float squared_norm) { return !(squared_norm < INFINITY); }

// A row is a block of kParameterBlock weights.
struct UpdateWeights : MapKernel {
  UpdateSettings settings;
  float* weights;
  float* gradients;
  float* history;                     // SGD's includes the rate, as Caffe's snapshots do.
  float* second_history;              // For the rules that have one.
  const float* multipliers;           // Each block's lr_mult and decay_mult.
  const float* squared_norm;          // Over all gradients, if the settings need a norm.
  const float* trained_squared_norm;  // Over those with a non-zero lr_mult, for max_grad_norm.
  const float* norm_ratios;  // For a local rate: |weights| / |gradient| of a block's blob, or 0.
  const PassScalars* pass;
  TypedPointer half_weights;  // Optional.

  LOCKSTEP_HOST_DEVICE auto operator()(Index block) const {
    const bool skips = settings.scales_loss && has_overflowed(*squared_norm);
    const float scale = gradient_factor();
    const float rate = rate_of(block, scale) * multipliers[2 * block];
    const float decay = settings.weight_decay * multipliers[2 * block + 1];
    return [=, this, start = block * kParameterBlock](auto lanes) {
      if (skips) return;
      const auto weight = lanes.load(weights + start);
      const auto gradient = scale * lanes.load(gradients + start);
      const auto shrinkage = decay * penalty(weight);
      const auto step = settings.rule == UpdateRule::AdamW
                            ? advance(gradient, rate, start, lanes) + rate * shrinkage
                            : advance(gradient + shrinkage, rate, start, lanes);
      lanes.store(weights + start, weight - step);
      if (half_weights.is_given()) lanes.store(half_weights + start, weight - step);
      if (settings.keep_step) lanes.store(gradients + start, step);
    };
  }

  // The factor that removes the loss scale from the summed gradient and averages it, including the
  // clipping before and after the average.
  LOCKSTEP_HOST_DEVICE float gradient_factor() const {
    constexpr float kPyTorchEpsilon = 1e-6F;
    const auto clipping = [](float norm, float most) { return norm > most ? most / norm : 1; };
    float factor = pass->factors.unscale;
    if (settings.clip_norm >= 0)
      factor *= clipping(factor * sqrtf(*squared_norm), settings.clip_norm);
    factor *= settings.gradient_scale;
    if (settings.max_grad_norm > 0) {
      factor *=
          clipping(factor * sqrtf(*trained_squared_norm) + kPyTorchEpsilon, settings.max_grad_norm);
    }
    return factor;
  }

  LOCKSTEP_HOST_DEVICE float rate_of(Index block, float gradient_scale) const {
    if (settings.local_rate == LocalRate::None || norm_ratios[block] == 0) return pass->rate;
    const float local = settings.trust * norm_ratios[block] / gradient_scale;
    if (settings.local_rate == LocalRate::Scale) return local * pass->rate;
    return local < pass->rate ? local : pass->rate;
  }

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<N> penalty(const Pack<N>& weight) const {
    return settings.l1_decay ? if_greater(weight, 0, 1, if_greater(0, weight, -1, 0)) : weight;
  }

  // Updates the histories, and returns the step.
  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<N> advance(const Pack<N>& g, float rate, Index start,
                                       auto lanes) const {
    const float momentum = settings.momentum;
    const float delta = settings.delta;
    const auto blend = [&](float* arena, float kept, const Pack<N>& added) {
      const Pack<N> result = kept * lanes.load(arena + start) + added;
      lanes.store(arena + start, result);
      return result;
    };
    const auto mean_square = [&](float* arena, float kept) {
      return blend(arena, kept, (1 - kept) * g * g);
    };
    switch (settings.rule) {
      case UpdateRule::Sgd: return blend(history, momentum, rate * g);
      case UpdateRule::Nesterov: return momentum * blend(history, momentum, rate * g) + rate * g;
      case UpdateRule::AdaGrad: return rate * g / (root(blend(history, 1, g * g)) + delta);
      case UpdateRule::RmsProp:
        return rate * g / (root(mean_square(history, settings.square_momentum)) + delta);
      case UpdateRule::AdaDelta: {
        const Pack<N> move = g * root((lanes.load(second_history + start) + delta) /
                                      (mean_square(history, momentum) + delta));
        blend(second_history, momentum, (1 - momentum) * move * move);
        return rate * move;
      }
      default:
        return rate * pass->factors.bias_correction * blend(history, momentum, (1 - momentum) * g) /
               (root(mean_square(second_history, settings.square_momentum)) + pass->factors.delta);
    }
  }
};

// Runs before each update if the loss is scaled, and computes that update's factors. It halves the
// scale after an overflow, and doubles it after many steps without one. The gradients have already
// been summed over the ranks, so all ranks decide alike.
struct AdjustLossScale : ScalarMapKernel {
  static constexpr float kFirst = 0x1p15F;
  static constexpr float kLargest = 0x1p24F;
  static constexpr float kStepsToGrow = 2000;

  // The indices into `state`.
  enum { kScale, kStepsAtScale, kSkippedUpdates, kStateFloats };

  UpdateSettings settings;
  float* state;
  UpdateFactors* factors;
  float* scale_after_skip;  // Set to 0 unless this update is skipped.
  const float* squared_norm;
  const PassScalars* pass;

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> /*lane*/) {
      const bool skips = has_overflowed(*squared_norm);
      *factors = settings.factors(pass->iteration + 1 - static_cast<int>(state[kSkippedUpdates]));
      factors->unscale = 1 / state[kScale];
      if (skips) {
        factors->average_gain = 0;
        ++state[kSkippedUpdates];
      }
      if (skips || ++state[kStepsAtScale] >= kStepsToGrow) {
        state[kScale] = fminf(fmaxf(state[kScale] * (skips ? 0.5F : 2), 1 / kLargest), kLargest);
        state[kStepsAtScale] = 0;
      }
      *scale_after_skip = skips ? state[kScale] : 0;
    };
  }
};

struct AverageWeights : MapKernel {
  const float* weights;
  float* average;
  const PassScalars* pass;

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this, gain = pass->factors.average_gain](auto lanes) {
      if (gain == 0) return;
      const auto before = lanes.load(average);
      lanes.store(average, before + gain * (lanes.load(weights) - before));
    };
  }
};

}  // namespace lockstep::inline kernels
