// Tensors whose values move in pieces, so that the host never holds a whole copy of them.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "core/layout.h"

namespace lockstep::inline core {

inline constexpr Index kPieceFloats = 1 << 18;

// Calls `body(first, count)` for runs of about 1 MiB of floats, each a multiple of `unit`.
void for_each_piece(Index floats, Index unit, const auto& body) {
  const Index most = std::max<Index>(kPieceFloats / unit, 1) * unit;
  for (Index first = 0; first < floats; first += most) body(first, std::min(most, floats - first));
}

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

// A tensor that is to be saved. Its values stay where they are until `read` gives them to a sink.
struct LazyTensor {
  Shape shape;
  std::function<void(const ValueSink&)> read;
};

// A tensor in a file, which gives any piece of its values on request.
struct StoredTensor {
  Tensor read_whole() const;

  Shape shape;
  ValueSource source;
  DataType type = DataType::Float32;  // One that holds its values exactly.
};

using LazyTensors = std::map<std::string, LazyTensor>;
using StoredTensors = std::map<std::string, StoredTensor>;

LazyTensor in_pieces(const StoredTensor& tensor);

// The same tensor, but reading it throws Error with `message` at a value that is not finite.
LazyTensor checked_for_finite(LazyTensor tensor, std::string message);

}  // namespace lockstep::inline core
