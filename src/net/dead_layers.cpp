#include "net/dead_layers.h"

namespace lockstep::inline net {
namespace {

// What a layer does with a flat bottom.
enum class FlatBottom {
  Passes,
  Blocks,
  IsAdded,       // To the other bottoms.
  IsMultiplied,  // By the other bottoms, so it blocks them.
  IsCopied,      // In the shape of the second bottom, whose values are not read.
};

FlatBottom treatment_of_flat_bottom(const proto::LayerParameter& layer) {
  using enum FlatBottom;
  static const std::map<std::string, FlatBottom> kByType{
      {"ReLU", Blocks},        {"ReLU6", Blocks},
      {"AbsVal", Blocks},      {"Bias", IsAdded},
      {"Axpy", IsAdded},       {"PositionEmbed", IsAdded},
      {"Scale", IsMultiplied}, {"MatMul", IsMultiplied},
      {"Crop", IsCopied},      {"ContrastiveLoss", IsMultiplied},
      {"Interp", IsCopied}};
  if (layer.type() == "Eltwise")
    return layer.eltwise_param().operation() == proto::EltwiseParameter::PROD ? IsMultiplied
                                                                              : IsAdded;
  // A single bottom holds the query and the key, which multiply each other.
  if (layer.type() == "Attention") return layer.bottom_size() == 1 ? Blocks : IsMultiplied;
  const auto found = kByType.find(layer.type());
  return found != kByType.end() ? found->second : Passes;
}

// How a top is connected to the losses. The later in this list, the better.
enum class WayToLoss { None, Blocked, Open };

class FlatnessAnalysis {
 public:
  FlatnessAnalysis(const Net& net, const std::set<int>& zero_layers)
      : net_(net),
        zero_layers_(zero_layers),
        map_(net.top_map()),
        is_flat_(map_.tops.size()),
        ways_(map_.tops.size()) {
    const int layers = static_cast<int>(map_.tops_of.size());
    for (int layer = 0; layer < layers; ++layer) {
      for (const int top : map_.tops_of[layer]) is_flat_[top] = gives_flat_tops(layer);
    }
    for (int layer = layers - 1; layer >= 0; --layer) {
      for (std::size_t i = 0; const int bottom : map_.bottoms_of[layer])
        ways_[bottom] = std::max(ways_[bottom], way_through(layer, i++));
    }
  }

  WayToLoss way_from(int layer) const {
    const proto::LayerParameter& own = config(layer);
    const bool has_loss =
        own.loss_weight().empty()
            ? find_layer_type(own.type())->is_loss
            : std::ranges::any_of(own.loss_weight(), [](float weight) { return weight != 0; });
    WayToLoss best = has_loss ? WayToLoss::Open : WayToLoss::None;
    for (const int top : map_.tops_of[layer]) best = std::max(best, ways_[top]);
    return best;
  }

  bool multiplies_by_zero(int layer) const {
    return zero_layers_.contains(layer) &&
           treatment_of_flat_bottom(config(layer)) != FlatBottom::IsAdded;
  }

 private:
  const proto::LayerParameter& config(int layer) const {
    return net_.description().layers[layer].config;
  }

  Index flat_bottoms(int layer) const {
    return std::ranges::count_if(map_.bottoms_of[layer], [&](int top) { return is_flat_[top]; });
  }

  bool gives_flat_tops(int layer) const {
    const std::vector<int>& bottoms = map_.bottoms_of[layer];
    if (multiplies_by_zero(layer)) return true;
    if (bottoms.empty()) return false;
    switch (treatment_of_flat_bottom(config(layer))) {
      case FlatBottom::IsMultiplied: return flat_bottoms(layer) > 0;
      case FlatBottom::IsCopied: return is_flat_[bottoms.front()];
      default: return flat_bottoms(layer) == std::ssize(bottoms);
    }
  }

  // For a bottom that is flat, wholly or in some of its channels.
  WayToLoss way_through(int layer, std::size_t bottom) const {
    const WayToLoss onward = way_from(layer);
    if (onward == WayToLoss::None || !map_.propagates[layer][bottom]) return WayToLoss::None;
    if (multiplies_by_zero(layer)) return WayToLoss::Blocked;
    const std::vector<int>& bottoms = map_.bottoms_of[layer];
    const Index other_flat = flat_bottoms(layer) - (is_flat_[bottoms[bottom]] ? 1 : 0);
    switch (treatment_of_flat_bottom(config(layer))) {
      case FlatBottom::Blocks: return WayToLoss::Blocked;
      case FlatBottom::IsAdded:
        return other_flat < std::ssize(bottoms) - 1 ? WayToLoss::Open : onward;
      case FlatBottom::IsMultiplied: return other_flat > 0 ? WayToLoss::Blocked : onward;
      case FlatBottom::IsCopied: return bottom == 0 ? onward : WayToLoss::None;
      case FlatBottom::Passes: break;
    }
    return onward;
  }

  const Net& net_;
  const std::set<int>& zero_layers_;
  TopMap map_;
  std::vector<bool> is_flat_;    // By top.
  std::vector<WayToLoss> ways_;  // By top.
};

}  // namespace

std::set<int> find_dead_layers(const Net& net, const std::set<int>& zero_layers) {
  const FlatnessAnalysis analysis(net, zero_layers);
  std::set<int> dead;
  for (const int layer : zero_layers) {
    const WayToLoss way = analysis.way_from(layer);
    if (way == WayToLoss::None || !analysis.multiplies_by_zero(layer)) continue;
    // Within a recurrent layer, the zeros of one matrix or gate block those of another.
    const bool blocks_itself = net.description().layers[layer].config.has_recurrent_param();
    if (way == WayToLoss::Blocked || blocks_itself) dead.insert(layer);
  }
  return dead;
}

}  // namespace lockstep::inline net
