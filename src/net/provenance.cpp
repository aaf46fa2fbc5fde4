#include "net/provenance.h"

#include <algorithm>

#include "layers/classes.h"

namespace lockstep::inline net {
namespace {

bool has_type(const proto::LayerParameter& config, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, config.type()) > 0;
}

bool is_built_in_loss(const proto::LayerParameter& config) {
  const LayerType* const type = find_layer_type(config.type());
  return type != nullptr && type->is_loss;
}

// Only Python layers and those of register_layer take any number of bottoms, none included.
bool is_users_loss(const proto::LayerParameter& config) {
  const LayerType* const type = find_layer_type(config.type());
  return type != nullptr && type->bottoms.least == 0 && config.loss_weight_size() > 0 &&
         config.loss_weight(0) != 0;
}

bool reads_class_labels(const proto::LayerParameter& config) {
  return has_type(config, {"SoftmaxWithLoss", "MultinomialLogisticLoss", "InfogainLoss",
                           "HingeLoss", "Accuracy", "MeanIoU"});
}

bool takes_blended_targets(const proto::LayerParameter& config) {
  return has_type(config, {"EuclideanLoss", "SmoothL1Loss", "SigmoidCrossEntropyLoss"}) &&
         !ignore_label_of(config);
}

// Whether the values of a layer's bottom affect those of its top.
bool affects_top(const proto::LayerParameter& config, int bottom, int top) {
  if (has_type(config, {"Gather", "Scatter"})) return bottom == top;
  if (has_type(config, {"Crop", "Interp"})) return bottom == 0;
  return !is_built_in_loss(config) || (top > 0 && bottom == 0);
}

// Follows a bottom back through the layers that `passes` accepts, to the tops of other layers.
std::set<TopId> trace_back(const NetDescription& net, int layer, int bottom,
                           bool (*passes)(const proto::LayerParameter&)) {
  std::set<TopId> found;
  std::set<std::string_view> wanted{net.layers[layer].config.bottom(bottom)};
  while (!wanted.empty() && layer-- > 0) {
    const proto::LayerParameter& config = net.layers[layer].config;
    std::set<std::string_view> behind;
    for (int top = 0; top < config.top_size(); ++top) {
      if (wanted.erase(config.top(top)) == 0) continue;
      if (config.bottom_size() == 0 || !passes(config)) {
        found.insert({layer, top});
        continue;
      }
      for (int i = 0; i < config.bottom_size(); ++i) {
        if (affects_top(config, i, top)) behind.insert(config.bottom(i));
      }
    }
    wanted.merge(behind);
  }
  return found;
}

// The tops that have to hold ids if this bottom does: no layer between makes ids of other numbers.
std::set<TopId> id_tops(const NetDescription& net, int layer, int bottom) {
  return trace_back(net, layer, bottom, [](const proto::LayerParameter& config) {
    return !has_type(config, {"ArgMax", "Threshold", "Convolution", "InnerProduct"});
  });
}

TopUse use_in_layer(const NetDescription& net, int layer, TopId top) {
  const proto::LayerParameter& config = net.layers[layer].config;
  if (config.type() == "Embed" && config.bottom_size() > 0)
    return id_tops(net, layer, 0).contains(top) ? TopUse::Ids : TopUse::Numbers;
  const std::optional<int> target = target_bottom(config);
  if (!target || takes_blended_targets(config) || !id_tops(net, layer, *target).contains(top) ||
      origins(net, layer, 0).contains(top))
    return TopUse::Numbers;
  return reads_class_labels(config) && copied_tops(net, layer, *target).contains(top)
             ? TopUse::ClassLabels
             : TopUse::Ids;
}

}  // namespace

std::set<TopId> origins(const NetDescription& net, int layer, int bottom) {
  return trace_back(net, layer, bottom, [](const proto::LayerParameter&) { return true; });
}

std::set<TopId> copied_tops(const NetDescription& net, int layer, int bottom) {
  return trace_back(net, layer, bottom, [](const proto::LayerParameter& config) {
    return has_type(config, {"Split", "Slice", "Concat", "Flatten", "Reshape", "Permute", "Tile",
                             "Crop", "Interp", "Gather", "Scatter"});
  });
}

std::set<TopId> wholly_copied_tops(const NetDescription& net, int layer, int bottom) {
  return trace_back(net, layer, bottom, [](const proto::LayerParameter& config) {
    return has_type(config, {"Split", "Concat", "Flatten", "Reshape", "Permute", "Tile", "Gather"});
  });
}

std::optional<int> target_bottom(const proto::LayerParameter& config) {
  const int target = config.type() == "ContrastiveLoss" ? 2 : 1;
  const bool compares =
      reads_class_labels(config) || is_built_in_loss(config) || is_users_loss(config);
  return compares && target < config.bottom_size() ? std::optional(target) : std::nullopt;
}

std::optional<int> subtracted_target(const NetDescription& net, int layer) {
  const proto::LayerParameter& config = net.layers[layer].config;
  const auto& coefficients = config.eltwise_param().coeff();
  if (config.type() != "Eltwise" || config.bottom_size() != 2 || coefficients.size() != 2 ||
      coefficients[0] * coefficients[1] >= 0)
    return std::nullopt;
  const auto is_data = [&](TopId top) { return net.layers[top.layer].config.bottom_size() == 0; };
  for (const int bottom : {1, 0}) {
    if (std::ranges::all_of(id_tops(net, layer, bottom), is_data)) return bottom;
  }
  return std::nullopt;
}

std::optional<int> ignore_label_of(const proto::LayerParameter& config) {
  if (has_type(config, {"Accuracy", "MeanIoU"})) return ignored_label(config.accuracy_param());
  if (has_type(config, {"SoftmaxWithLoss", "InfogainLoss", "SigmoidCrossEntropyLoss"}))
    return ignored_label(config.loss_param());
  return std::nullopt;
}

TopUse use_of(const NetDescription& net, TopId top) {
  TopUse use = TopUse::Numbers;
  for (int layer = top.layer + 1; layer < std::ssize(net.layers); ++layer)
    use = std::max(use, use_in_layer(net, layer, top));
  return use;
}

bool is_dummy_noise(const NetDescription& net, int layer, int bottom) {
  bool is_random = false;
  for (const TopId& origin : origins(net, layer, bottom)) {
    const proto::LayerParameter& config = net.layers[origin.layer].config;
    if (config.type() != "DummyData") return false;
    const auto& fillers = config.dummy_data_param().data_filler();
    is_random |=
        !fillers.empty() && fillers[std::min(origin.top, fillers.size() - 1)].type() != "constant";
  }
  return is_random;
}

}  // namespace lockstep::inline net
