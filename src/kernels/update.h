// The solver's whole update, in one sweep over the parameter arenas.
#pragma once

#include <cmath>

#include "kernels/pass_scalars.h"
#include "kernels/skeleton.h"

namespace lockstep {

// Parameters start at multiples of this many floats, which also aligns them for the libraries.
inline constexpr Index kParameterBlock = 64;

enum class UpdateRule { Sgd, Nesterov };

struct UpdateSettings {
  UpdateRule rule = UpdateRule::Sgd;
  float momentum = 0;
  float weight_decay = 0;
  bool l1_decay = false;
  float gradient_scale = 1;  // Applied after clipping.
  float clip_norm = -1;      // Negative for none.
  bool keep_step = false;    // Leaves each step in place of its gradient, as Caffe does.
};

// A row is a block of kParameterBlock weights.
struct UpdateWeights : MapKernel {
  UpdateSettings settings;
  float* weights;
  float* gradients;
  float* history;             // Includes the rate, as Caffe's snapshots do.
  const float* multipliers;   // Each block's lr_mult and decay_mult.
  const float* squared_norm;  // Of all gradients. Null without clipping.
  const PassScalars* pass;

  LOCKSTEP_HOST_DEVICE auto operator()(Index block) const {
    const float rate = pass->rate * multipliers[2 * block];
    const float decay = settings.weight_decay * multipliers[2 * block + 1];
    const float scale = settings.gradient_scale * clipping();
    return [=, this, start = block * kParameterBlock](auto lanes) {
      const auto weight = lanes.load(weights + start);
      const auto gradient = scale * lanes.load(gradients + start) + decay * penalty(weight);
      const auto before = lanes.load(history + start);
      const auto after = settings.momentum * before + rate * gradient;
      const auto step =
          settings.rule == UpdateRule::Sgd ? after : after + settings.momentum * (after - before);
      lanes.store(history + start, after);
      lanes.store(weights + start, weight - step);
      if (settings.keep_step) lanes.store(gradients + start, step);
    };
  }

  LOCKSTEP_HOST_DEVICE float clipping() const {
    if (squared_norm == nullptr) return 1;
    const float norm = sqrtf(*squared_norm);
    return norm > settings.clip_norm ? settings.clip_norm / norm : 1;
  }

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<N> penalty(const Pack<N>& weight) const {
    return settings.l1_decay ? if_greater(weight, 0, 1, if_greater(0, weight, -1, 0)) : weight;
  }
};

}  // namespace lockstep
