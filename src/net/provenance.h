// Where the values of a layer's bottoms come from, and what becomes of a data layer's tops. This
// needs only the description, so it is known before any source is opened.
#pragma once

#include <optional>
#include <set>

#include "formats/caffe/net_file.h"
#include "layers/layer.h"

namespace lockstep::inline net {

struct TopId {
  auto operator<=>(const TopId&) const = default;

  int layer;
  int top;
};

// The tops of layers without bottoms whose values affect this bottom. A blob that only lends its
// shape, as to a Crop, does not count, and neither does what lies behind a loss.
std::set<TopId> origins(const NetDescription& net, int layer, int bottom);

// The tops whose values this bottom holds unchanged, but perhaps cut, joined or reshaped.
std::set<TopId> copied_tops(const NetDescription& net, int layer, int bottom);

// Those of them of which it holds every value.
std::set<TopId> wholly_copied_tops(const NetDescription& net, int layer, int bottom);

// The bottom that has the target of a loss or a metric. Nothing for any other layer.
std::optional<int> target_bottom(const proto::LayerParameter& config);

// For an Eltwise that subtracts, as in a loss that is written out in layers: the bottom that comes
// from data without a product with weights. A critic's two scores have none.
std::optional<int> subtracted_target(const NetDescription& net, int layer);

// The ignore_label that a loss or a metric obeys.
std::optional<int> ignore_label_of(const proto::LayerParameter& config);

TopUse use_of(const NetDescription& net, TopId top);

// Whether the bottom comes from DummyData alone, and a random filler has a part in it.
bool is_dummy_noise(const NetDescription& net, int layer, int bottom);

}  // namespace lockstep::inline net
