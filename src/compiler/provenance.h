// Where the values of a layer's bottoms come from, and what becomes of a data layer's tops. This
// needs only the description, so it is known before any source is opened.
#pragma once

#include <optional>
#include <set>

#include "formats/caffe/net_file.h"
#include "layers/traits.h"

namespace lockstep::inline compiler {

struct TopId {
  auto operator<=>(const TopId&) const = default;

  int layer;
  int top;
};

// The tops of layers without bottoms whose values affect this bottom. A blob that only gives its
// shape, as to a Crop, does not count, and neither does what lies behind a loss.
std::set<TopId> origins(const NetDescription& net, int layer, int bottom);

// The tops whose values this bottom holds unchanged, but perhaps cut, joined or reshaped. The
// search goes back through the layers that copy `at_least` so much.
std::set<TopId> copied_tops(const NetDescription& net, int layer, int bottom, Copying at_least);

// For an Eltwise that subtracts, as in a loss that is written out in layers: the bottom that comes
// from data without a product with weights. A critic's two scores have none.
std::optional<int> subtracted_target(const NetDescription& net, int layer);

// The ignore_label that a loss or a metric obeys.
std::optional<int> ignore_label_of(const proto::LayerParameter& config);

// The batch_size of a data layer that reads files. Nothing for any other layer.
std::optional<Index> file_batch_size(const proto::LayerParameter& config);

// The most demanding use that any later layer makes of this top.
TopUse use_of(const NetDescription& net, TopId top);

// Whether the bottom comes from DummyData alone, and a random filler has a part in it.
bool is_dummy_noise(const NetDescription& net, int layer, int bottom);

}  // namespace lockstep::inline compiler
