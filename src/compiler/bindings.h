// Where a net's stores lie in device memory, which is all that the compiler knows of them.
#pragma once

#include <atomic>
#include <bit>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/updater.h"
#include "core/portable.h"
#include "device/device.h"

namespace lockstep::inline compiler {

// A layer, and which of its recurrent states or caches.
using StateKey = std::pair<int, int>;

struct ParameterBinding {
  ValueInfo weights;
  std::optional<Index> gradient_offset;  // Set if the parameter is trainable.
  Index room = 0;                        // Of each rank's share, if the parameter is sharded.
  std::vector<const void*> shares;       // Those addresses of `weights` that have only that share.
};

struct Bindings {
  float* metrics() const { return gradients + gradient_floats; }

  std::vector<ParameterBinding> parameters;  // In the order of the ParameterTable.
  bool has_read_only_weights = false;        // Other threads read them, as sessions do a model's.
  float* gradients = nullptr;
  Index gradient_floats = 0;
  Index sharded_floats = 0;      // The first gradients are the shares of sharded parameters.
  float* loss_counts = nullptr;  // See loss_divisors.h.
  float* stop_flags = nullptr;
  // The memory of a recurrent state in this shape.
  std::function<Buffer(StateKey, const Shape&)> state;
  std::function<void*(StateKey, Index bytes)> cache;
  const Updater* updater = nullptr;  // Needed for Mode::Update.
};

// Stands for memory that is planned, but not allocated. Its addresses overlap no others, so the
// passes can order a graph by them, but they cannot be read or written.
inline Buffer placeholder(Index bytes) {
  static std::atomic<std::uintptr_t> next = std::uintptr_t{1} << 60;
  const std::uintptr_t address = next.fetch_add(round_up(bytes + 1, kAlignment));
  return {Buffer(), std::bit_cast<std::byte*>(address)};
}

}  // namespace lockstep::inline compiler
