#include "compiler/dead_layers.h"

namespace lockstep::inline compiler {
namespace {

// How a top is connected to the losses. The later in this list, the better.
enum class WayToLoss { None, Blocked, Open };

class FlatnessAnalysis {
 public:
  FlatnessAnalysis(const NetInfo& net, const std::set<int>& zero_layers)
      : net_(net), zero_layers_(zero_layers), is_flat_(net.tops.size()), ways_(net.tops.size()) {
    const int layers = static_cast<int>(net_.tops_of.size());
    for (int layer = 0; layer < layers; ++layer) {
      for (const int top : net_.tops_of[layer]) is_flat_[top] = gives_flat_tops(layer);
    }
    for (int layer = layers - 1; layer >= 0; --layer) {
      for (std::size_t i = 0; const int bottom : net_.bottoms_of[layer])
        ways_[bottom] = std::max(ways_[bottom], way_through(layer, i++));
    }
  }

  WayToLoss way_from(int layer) const {
    WayToLoss best = has_loss_weight(config(layer)) ? WayToLoss::Open : WayToLoss::None;
    for (const int top : net_.tops_of[layer]) best = std::max(best, ways_[top]);
    return best;
  }

  bool multiplies_by_zero(int layer) const {
    return zero_layers_.contains(layer) &&
           traits_of(config(layer)).flat_bottom != FlatBottom::IsAdded;
  }

 private:
  const proto::LayerParameter& config(int layer) const {
    return net_.description.layers[layer].config;
  }

  Index flat_bottoms(int layer) const {
    return std::ranges::count_if(net_.bottoms_of[layer], [&](int top) { return is_flat_[top]; });
  }

  bool gives_flat_tops(int layer) const {
    const std::vector<int>& bottoms = net_.bottoms_of[layer];
    if (multiplies_by_zero(layer)) return true;
    if (bottoms.empty()) return false;
    const LayerTraits traits = traits_of(config(layer));
    if (traits.reads_only_first_bottom) return is_flat_[bottoms.front()];
    return flat_bottoms(layer) >=
           (traits.flat_bottom == FlatBottom::IsMultiplied ? 1 : std::ssize(bottoms));
  }

  // For a bottom that is flat, wholly or in some of its channels.
  WayToLoss way_through(int layer, std::size_t bottom) const {
    const WayToLoss onward = way_from(layer);
    if (onward == WayToLoss::None || !net_.propagates[layer][bottom]) return WayToLoss::None;
    if (multiplies_by_zero(layer)) return WayToLoss::Blocked;
    const std::vector<int>& bottoms = net_.bottoms_of[layer];
    const Index other_flat = flat_bottoms(layer) - (is_flat_[bottoms[bottom]] ? 1 : 0);
    const LayerTraits traits = traits_of(config(layer));
    if (traits.reads_only_first_bottom && bottom > 0) return WayToLoss::None;
    switch (traits.flat_bottom) {
      case FlatBottom::Blocks: return WayToLoss::Blocked;
      case FlatBottom::IsAdded:
        return other_flat < std::ssize(bottoms) - 1 ? WayToLoss::Open : onward;
      case FlatBottom::IsMultiplied: return other_flat > 0 ? WayToLoss::Blocked : onward;
      case FlatBottom::Passes: break;
    }
    return onward;
  }

  const NetInfo& net_;
  const std::set<int>& zero_layers_;
  std::vector<bool> is_flat_;    // By top.
  std::vector<WayToLoss> ways_;  // By top.
};

}  // namespace

std::set<int> find_dead_layers(const NetInfo& net, const std::set<int>& zero_layers) {
  const FlatnessAnalysis analysis(net, zero_layers);
  std::set<int> dead;
  for (const int layer : zero_layers) {
    const WayToLoss way = analysis.way_from(layer);
    if (way == WayToLoss::None || !analysis.multiplies_by_zero(layer)) continue;
    // Within a recurrent layer, the zeros of one matrix or gate block those of another.
    const bool blocks_itself = traits_of(net.description.layers[layer].config).is_recurrent;
    if (way == WayToLoss::Blocked || blocks_itself) dead.insert(layer);
  }
  return dead;
}

}  // namespace lockstep::inline compiler
