// The solver's whole update, in one sweep over the parameter arenas.
#pragma once

#include <cmath>

#include "kernels/pass_scalars.h"
#include "kernels/skeleton.h"

namespace lockstep {

// Parameters start at multiples of this many floats, which also aligns them for the libraries.
inline constexpr Index kParameterBlock = 64;

enum class UpdateRule { Sgd, Nesterov, AdaGrad, RmsProp, AdaDelta, Adam, AdamW };

// What LARC does with a blob's own rate.
enum class LocalRate { None, Scale, Clip };

struct UpdateSettings {
  int histories() const { return rule >= UpdateRule::AdaDelta ? 2 : 1; }

  UpdateRule rule = UpdateRule::Sgd;
  float momentum = 0;
  float square_momentum = 0;  // rms_decay, or Adam's momentum2.
  float delta = 0;
  float weight_decay = 0;
  bool l1_decay = false;
  float gradient_scale = 1;  // Applied after clipping.
  float clip_norm = -1;      // Negative for none.
  LocalRate local_rate = LocalRate::None;
  float trust = 0;           // larc_eta.
  bool scales_loss = false;  // A gradient that has overflowed then leaves the weights as they are.
  bool keep_step = false;    // Leaves each step in place of its gradient, as Caffe does.
};

LOCKSTEP_HOST_DEVICE bool has_overflowed(float squared_norm) { return !(squared_norm < INFINITY); }

// A row is a block of kParameterBlock weights.
struct UpdateWeights : MapKernel {
  UpdateSettings settings;
  float* weights;
  float* gradients;
  float* history;             // SGD's includes the rate, as Caffe's snapshots do.
  float* second_history;      // For the rules that have one.
  const float* multipliers;   // Each block's lr_mult and decay_mult.
  const float* squared_norm;  // Of all gradients, if they are clipped.
  const float* norm_ratios;   // For a local rate: |weights| / |gradient| of a block's blob, or 0.
  const PassScalars* pass;
  Numbers narrow_weights;  // Optional.
  const float* loss_scale;

  LOCKSTEP_HOST_DEVICE auto operator()(Index block) const {
    const float unscale = settings.scales_loss ? 1 / *loss_scale : 1;
    const bool skips = settings.scales_loss && has_overflowed(*squared_norm);
    const float scale = settings.gradient_scale * unscale * clipping(unscale);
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
      if (narrow_weights.is_given()) lanes.store(narrow_weights + start, weight - step);
      if (settings.keep_step) lanes.store(gradients + start, step);
    };
  }

  LOCKSTEP_HOST_DEVICE float clipping(float unscale) const {
    if (settings.clip_norm < 0) return 1;
    const float norm = sqrtf(*squared_norm) * unscale;
    return norm > settings.clip_norm ? settings.clip_norm / norm : 1;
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
                                       Lanes<N> lanes) const {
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
        return rate * pass->bias_correction * blend(history, momentum, (1 - momentum) * g) /
               (root(mean_square(second_history, settings.square_momentum)) + delta);
    }
  }
};

// Halves the scale after an overflow, and doubles it after many steps without one. The gradients
// have been summed, so all ranks do the same.
struct AdjustLossScale : ScalarMapKernel {
  static constexpr float kFirst = 0x1p15F;
  static constexpr float kLargest = 0x1p24F;
  static constexpr float kStepsToGrow = 2000;

  float* state;  // The scale, and the steps since it changed.
  const float* squared_norm;

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> /*lane*/) {
      const bool shrinks = has_overflowed(*squared_norm);
      if (!shrinks && ++state[1] < kStepsToGrow) return;
      state[0] = fminf(fmaxf(state[0] * (shrinks ? 0.5F : 2), 1 / kLargest), kLargest);
      state[1] = 0;
    };
  }
};

struct AverageWeights : MapKernel {
  const float* weights;
  float* average;
  const PassScalars* pass;

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this, gain = 1 - pass->average_decay](auto lanes) {
      const auto before = lanes.load(average);
      lanes.store(average, before + gain * (lanes.load(weights) - before));
    };
  }
};

}  // namespace lockstep
