// What a net is made for, and what one of its programs is compiled for.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/random.h"
#include "data/sample.h"

namespace lockstep::inline device {
class PackedWeights;
}

namespace lockstep::inline net {

struct NetSettings {
  RandomKey key;

  // Replaces the sources' batch_size, and is split over the ranks.
  std::optional<Index> global_batch;
  // Whether the sources' batch_size is split over the ranks, and not taken by each.
  bool splits_batch_size = false;
  // Whether a batch stops at the end of the data, so that an epoch has each sample once.
  bool whole_epochs = false;
  bool sync_batch_norm = true;
  // The passes of an iteration, over which gradients and losses add up.
  int iter_size = 1;

  int loader_threads = 1;
  // Whether a list may have malformed lines, since all of them are about to be checked.
  bool audits_data = false;
  // Whether only other blobs than losses and metrics are read, so that labels may be placeholders.
  bool extracts_features = false;

  bool writes_outputs = true;  // Whether HDF5Output layers write their files.

  DataType exchanged_type = DataType::Float32;  // Of all gradient buckets but the last.

  // For inference: no gradients, and weights that are neither filled in nor kept in two widths.
  bool is_frozen = false;
  PackedWeights* packed = nullptr;  // For weights that never change.

  // The optimising passes. Results do not depend on them, but for rounding.
  bool tunes = false;  // Whether convolutions may be chosen by timing them.
  bool recompute = false;
  bool fuse = true;
  bool propagate_layouts = true;
  bool reuse_memory = true;
  std::optional<Index> bucket_floats;  // Unset: chosen from the net's size.

  bool batch_is_global() const { return global_batch || splits_batch_size; }
};

enum class Work {
  Forward,
  Backward,  // Forward too. Gradients are summed over the ranks.
  Update,    // Backward too.
};

// What a pass is to an iteration of several passes. See loss_divisors.h.
enum class PassRole {
  Alone,     // Its losses are means over its own batch.
  Counting,  // It only adds its batch to the divisors of the iteration's losses.
  Share,     // Its losses are divided by those, and add up to the iteration's.
};

// The layers [first, end), run on their own. Tops go by their places in NetGraph::tops.
struct NetPart {
  int first = 0;
  int end = 0;
  std::set<int> kept;  // These three are found under top_key().
  std::set<int> kept_gradients;
  std::set<int> fed_gradients;
  bool learns = false;  // Whether it adds this rank's part to its parameters' gradients.

  auto operator<=>(const NetPart&) const = default;
};

// A top that the caller fills in place of its layer.
struct GivenTop {
  Shape shape;
  bool per_rank;

  auto operator<=>(const GivenTop&) const = default;
};

struct Request {
  Work work = Work::Forward;
  PassRole role = PassRole::Alone;
  std::map<std::string, Shape> input_shapes;
  std::map<int, Fields> source_fields;   // By layer, where they are not those of its first sample.
  std::optional<Index> samples;          // Of all ranks, for a short last batch.
  std::set<std::string> kept;            // Blobs to read afterwards, besides the outputs.
  std::set<std::string> kept_gradients;  // Blobs whose gradients are read afterwards.
  std::set<std::string> fed_gradients;   // Blobs whose gradients the caller adds to.
  bool keeps_all = false;                // Every top and its gradient, under top_key().
  bool plans_only = false;               // Takes no memory, and gives no program to run.
  std::map<int, GivenTop> given;
  // Such a program has all layers without bottoms, and leaves the net's report alone.
  std::optional<NetPart> part;

  auto operator<=>(const Request&) const = default;
};

}  // namespace lockstep::inline net
