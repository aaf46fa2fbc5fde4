// What the files of a snapshot hold, whatever their format: tensors under their parameters' names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/lazy_tensor.h"
#include "proto/solver.pb.h"

namespace lockstep::inline formats {

struct NamedWeights {
  // The net's layers and class names. Its blobs have shapes, but no values.
  proto::NetParameter outline;
  // The name of each blob of the outline, in order. Blobs that are tied together have one name.
  std::vector<std::string> blob_names;
  LazyTensors values;
  std::optional<LazyTensors> gradients;  // With snapshot_diff. A frozen parameter has none.
};

// `Tensors` is LazyTensors for saving, and StoredTensors for restoring. A frozen parameter need not
// be listed, since its history is zero and its average is the parameter itself.
template <class Tensors>
struct OptimizerState {
  std::vector<Tensors> histories;  // One for SGD's momentum, two for Adam's moments.
  std::optional<Tensors> average;  // With ema_decay.
};

// The weights, with the average of each that has one in its place.
inline NamedWeights averaged(const NamedWeights& weights, LazyTensors average) {
  average.insert(weights.values.begin(), weights.values.end());
  return {weights.outline, weights.blob_names, std::move(average)};
}

using RunId = std::uint64_t;
inline constexpr RunId kUnknownRun = 0;

// Which run wrote a snapshot, when that job began, and which files of weights belong to it. A
// solver state starts with its stamp, so that even one that is cut short tells whose it is.
struct SnapshotStamp {
  RunId run = kUnknownRun;
  std::int64_t time = 0;
  std::uint32_t weights_checksum = 0;
  std::uint32_t average_checksum = 0;
};

}  // namespace lockstep::inline formats
