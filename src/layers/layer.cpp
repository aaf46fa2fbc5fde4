#include "layers/layer.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "formats/caffe/unknown_names.h"

namespace lockstep::inline layers {
namespace {

std::map<std::string, LayerType>& registry() {
  static std::map<std::string, LayerType> types;
  return types;
}

void add_type(const LayerType& type) {
  if (!registry().emplace(type.name, type).second) {
    fail("the layer type \"{}\" exists already. Choose another name.", type.name);
  }
  declare_layer_type(type.name);
}

// Caffe's forks name their own losses and data layers as Caffe does. A deploy net has neither, so
// such a net can be exported and predicted with, though it cannot be trained.
LayerTraits foreign_traits(const proto::LayerParameter& layer) {
  if (layer.type().ends_with("Loss")) return {.role = LayerRole::Loss, .comparison = Comparison()};
  if (!layer.type().ends_with("Data") || !layer.bottom().empty()) return {};
  const Index batch_size =
      std::max({layer.data_param().batch_size(), layer.image_data_param().batch_size(), 1U});
  return {.role = LayerRole::Data, .data = {.batch_size = batch_size}};
}

}  // namespace

Registration::Registration(std::initializer_list<LayerType> types) {
  for (const LayerType& type : types) add_type(type);
}

const LayerType* find_layer_type(const std::string& name) {
  const auto found = registry().find(name);
  return found != registry().end() ? &found->second : nullptr;
}

LayerTraits traits_of(const proto::LayerParameter& layer) {
  const LayerType* const type = find_layer_type(layer.type());
  LayerTraits traits = type != nullptr ? type->traits.of(layer) : foreign_traits(layer);
  // A user's layer does not say that it is a loss, but its loss_weight does.
  if (traits.is_users_code && layer.loss_weight_size() > 0 && layer.loss_weight(0) != 0)
    traits.comparison.emplace();
  if (traits.comparison && traits.comparison->target >= layer.bottom_size())
    traits.comparison.reset();
  return traits;
}

bool has_loss_weight(const proto::LayerParameter& layer) {
  if (layer.loss_weight().empty()) return traits_of(layer).role == LayerRole::Loss;
  return std::ranges::any_of(layer.loss_weight(), [](float weight) { return weight != 0; });
}

void refuse_foreign_weighting(const proto::LayerParameter& layer) {
  const LayerTraits traits = traits_of(layer);
  if (traits.is_users_code) return;
  const proto::LossParameter& loss = layer.loss_param();
  if (!loss.class_weight().empty() && layer.type() != "SoftmaxWithLoss")
    fail("only SoftmaxWithLoss takes class_weight. SigmoidCrossEntropyLoss takes pos_weight.");
  if (!loss.pos_weight().empty() && layer.type() != "SigmoidCrossEntropyLoss")
    fail("only SigmoidCrossEntropyLoss takes pos_weight. SoftmaxWithLoss takes class_weight.");
  if (loss.label_smoothing() != 0 && layer.type() != "SoftmaxWithLoss")
    fail("only SoftmaxWithLoss takes label_smoothing. Remove it.");
  if (layer.balance_classes() && traits.role != LayerRole::Data)
    fail("only a data layer takes balance_classes. Move it there.");
}

std::vector<std::string> layer_type_names() {
  std::vector<std::string> names;
  for (const auto& [name, type] : registry()) names.push_back(name);
  return names;
}

}  // namespace lockstep::inline layers

namespace lockstep {

Value LayerContext::bottom(int index) const {
  if (index < 0 || index >= std::ssize(bottoms())) {
    fail("the layer needs {}, but has {}.", counted(index + 1, "bottom"), bottoms().size());
  }
  return bottoms()[index];
}

void register_layer(const std::string& type, LayerFunction function) {
  add_type({type,
            std::move(function),
            {0, Arity::kMany},
            {0, Arity::kMany},
            LayerTraits{.is_users_code = true}});
}

}  // namespace lockstep
