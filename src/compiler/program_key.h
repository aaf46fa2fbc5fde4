// What one program of a net is compiled for. A net caches its programs by this key.
//
// A key names a top by its index in NetInfo::tops, since names repeat where layers work in place.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "data/normalization.h"
#include "data/sample.h"
#include "device/problems.h"
#include "graph/graph.h"

namespace lockstep::inline compiler {

enum class Mode {
  Forward,
  Backward,  // Forward, then backward. A pass over the whole net sums the gradients of all ranks.
  Update,    // Forward, backward, and then the update of the weights.
};

// What a pass is to an iteration of several passes. See loss_divisors.h.
enum class PassRole {
  Alone,         // Its losses are means over its own batch.
  Counting,      // It only adds its batch to the divisors of the iteration's losses.
  Accumulating,  // Its losses are divided by those divisors, and add up to the iteration's.
};

// The layers [first, end).
struct LayerRange {
  bool has(int layer) const { return layer >= first && layer < end; }
  auto operator<=>(const LayerRange&) const = default;

  int first;
  int end;
};

// A top that the caller fills in place of its layer.
struct GivenTop {
  auto operator<=>(const GivenTop&) const = default;

  Shape shape;
  Placement placement;
};

// How the caller gives the top of an Input layer. The program makes floats of it.
struct InputForm {
  auto operator<=>(const InputForm&) const = default;

  Field field;  // Its shape has the batch axis.
  // Set for images that a Transform has packed, which come with their ImageEdits. The program
  // unpacks them as a data layer does. The normalization must outlive the net.
  const PixelNormalization* normalization = nullptr;
};

// The sizes of a step of decoding. A net is declared with the default ones.
struct StepShape {
  auto operator<=>(const StepShape&) const = default;

  Index tokens = 7;
  Index texts = 7;  // Those that get a new token.
  Index cache_tokens = kCacheBlock;
};

struct ProgramKey {
  auto operator<=>(const ProgramKey&) const = default;

  Mode mode = Mode::Forward;
  PassRole role = PassRole::Alone;

  // The shapes and types that differ from those of the description.
  std::map<std::string, InputForm> inputs;
  std::map<int, Fields> data_fields;  // By data layer, if they differ from its first sample's.
  std::optional<Index> samples;       // The size of a short last batch, over all ranks.
  std::map<int, GivenTop> given;
  StepShape step;  // If the net decodes.

  std::set<int> kept;            // The tops to read afterwards, besides the net's outputs.
  std::set<int> kept_gradients;  // The tops whose gradients are read afterwards.
  std::set<int> fed_gradients;   // The tops whose gradients the caller adds to.

  // If set, the program has only these layers, and those without bottoms. It writes no metrics, and
  // adds this rank's part to the parameters' gradients without summing them over the ranks.
  std::optional<LayerRange> range;
  bool has_parameter_gradients = true;
};

}  // namespace lockstep::inline compiler
