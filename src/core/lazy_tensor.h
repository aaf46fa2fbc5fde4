// Tensors whose values move in pieces, so that the host never holds a whole copy of them.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "lockstep/shape.h"

namespace lockstep::inline core {

// Takes a tensor's values from the index `first` on. The pieces come in order.
using ValueSink = std::function<void(Index first, std::span<const float> values)>;
// Fills `values` with a tensor's values from the index `first` on.
using ValueSource = std::function<void(Index first, std::span<float> values)>;

inline ValueSink copy_to(float* tensor) {
  return [tensor](Index first, std::span<const float> values) {
    std::ranges::copy(values, tensor + first);
  };
}

inline ValueSource copy_from(const float* tensor) {
  return [tensor](Index first, std::span<float> values) {
    std::copy_n(tensor + first, values.size(), values.begin());
  };
}

}  // namespace lockstep::inline core
