// The choices that are made once for a net: how it is batched, and how it is compiled.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/layout.h"
#include "core/portable.h"
#include "core/random.h"
#include "lockstep/precision.h"
#include "proto/solver.pb.h"

namespace lockstep::inline compiler {

struct ParameterGroup {
  proto::ParamGroup settings;
  std::string place;
  bool may_be_empty = false;  // As in a test net, which may lack the group's layers.
};

// For a net that generates text, a step at a time. See graph/ops/decoding.h.
struct DecodingOptions {
  std::string logits;  // The blob to sample from. Empty in a stage before the last.
};

// The ranks that each hold a slice of a net's tensors. See graph/passes/split_tensors.h.
struct TensorParallelism {
  int rank = 0;
  int ranks = 1;
  std::set<std::string> whole_blobs = {};  // Those that the caller reads, besides the outputs.
};

// What a net's shapes and its data depend on, besides its description.
struct NetOptions {
  bool batch_is_global() const { return global_batch || splits_batch_size; }
  // This rank's part of a batch of `samples`.
  Part part_of(Index samples) const {
    return holds_whole_batch ? Part(samples, 0, 1) : Part(samples, rank, ranks);
  }

  RandomKey key;

  // Replaces the data layers' batch_size, and is split over the ranks.
  std::optional<Index> global_batch;
  // Whether the data layers' batch_size is split over the ranks, and not taken by each.
  bool splits_batch_size = false;
  // Whether a batch stops at the end of the data, so that an epoch has each sample once.
  bool whole_epochs = false;
  bool sync_batch_norm = true;
  // The passes of an iteration, over which gradients and losses add up.
  int iter_size = 1;
  // Whether a list may have malformed lines, since all of its lines are about to be checked.
  bool audits_data = false;
  std::vector<ParameterGroup> parameter_groups;
  std::optional<DecodingOptions> decoding;
  TensorParallelism tensor;

  // A Net takes the rank, the number of ranks and the threads from its Context.
  int rank = 0;
  int ranks = 1;
  int loader_threads = 1;
  // Gives this rank the samples of all ranks. Such a graph is only traced, and never run.
  bool holds_whole_batch = false;
};

struct CompileOptions {
  std::optional<Precision> precision;  // Unset: the description's on a GPU, and FP32 on the CPU.
  bool deterministic = false;
  DataType exchanged_type = DataType::Float32;  // In which gradient buckets travel, but the last.

  // The optimising passes. Results do not depend on them, but for rounding.
  bool tunes = false;  // Whether convolutions may be chosen by timing them.
  bool recompute = false;
  bool fuse = true;
  bool propagate_layouts = true;
  bool reuse_memory = true;
  Index cached_bytes = 0;              // See plan_memory.
  std::optional<Index> bucket_floats;  // Unset: chosen from the net's size.
};

}  // namespace lockstep::inline compiler
