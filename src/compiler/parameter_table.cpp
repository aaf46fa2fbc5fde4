#include "compiler/parameter_table.h"

#include <fnmatch.h>

#include <climits>

#include "formats/safetensors.h"
#include "kernels/update.h"
#include "layers/filler.h"

namespace lockstep::inline compiler {
namespace {

// It does not count the namesakes one by one, since all layers of a net may have one name, or none.
LayerKey next_key(const std::map<LayerKey, int>& layers, const std::string& name) {
  const auto after = layers.upper_bound({name, INT_MAX});
  if (after == layers.begin()) return {name, 0};
  const LayerKey& last = std::prev(after)->first;
  return {name, last.first == name ? last.second + 1 : 0};
}

bool is_in_group(const proto::ParamGroup& group, const std::string& pattern, const LayerKey& key,
                 const proto::LayerParameter& layer, int blob, const ParameterRequest& request) {
  if (request.role != ParameterRole::Learned) return false;
  const bool is_bias_or_norm =
      request.is_bias || request.shape.rank() < 2 || traits_of(layer).is_norm;
  if (group.has_biases_and_norms() && group.biases_and_norms() != is_bias_or_norm) return false;
  std::vector<std::string> names = tensor_names(key, layer, blob);
  names.push_back(layer.name());
  return std::ranges::any_of(names, [&](const std::string& name) {
    return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace

std::vector<std::string> tensor_names(const LayerKey& key, const proto::LayerParameter& config,
                                      int blob) {
  std::vector<std::string> names;
  if (blob < config.param_size() && !config.param(blob).name().empty())
    names.push_back(safetensors_name(config.param(blob).name()));
  // The second layer of one name is "NAME#2".
  const std::string layer =
      safetensors_name(key.first) + (key.second > 0 ? fmt::format("#{}", key.second + 1) : "");
  if (const auto known = traits_of(config).blob_names; blob < std::ssize(known))
    names.push_back(layer + '.' + known[blob]);
  names.push_back(fmt::format("{}.{}", layer, blob));
  return names;
}

Index ParameterInfo::padded_count() const {
  return round_up(request.shape.count(), kParameterBlock);
}

Tensor ParameterInfo::initial_values() const {
  return request.names_filler() ? fill(request.filler, request.shape, key)
                                : Tensor(request.shape, request.default_value);
}

void ParameterTable::declare(int layer, const proto::LayerParameter& config,
                             const ParameterRequest& request, RandomKey key) {
  if (request.shape.count() == 0) fail("a parameter of {} would be empty.", request.shape);
  check_filler(request.filler, request.shape);
  if (!keys_.contains(layer)) layers_[keys_[layer] = next_key(layers_, config.name())] = layer;

  const int blob = static_cast<int>(of_layer(layer).size());
  const auto& spec = blob < config.param_size() ? config.param(blob) : proto::ParamSpec();
  const int next = static_cast<int>(parameters_.size());
  const int index = spec.name().empty() ? next : tied_.try_emplace(spec.name(), next).first->second;
  if (index == next) {
    parameters_.push_back({request, spec, key});
  } else {
    tie(index, spec, request.shape);
  }
  uses_[layer].push_back({index, request.shape});
}

void ParameterTable::tie(int owner, const proto::ParamSpec& spec, const Shape& shape) {
  ParameterInfo& parameter = parameters_[owner];
  const Shape& own = parameter.request.shape;
  if (spec.share_mode() == proto::ParamSpec::STRICT ? own != shape : own.count() != shape.count()) {
    fail("the shared parameter \"{}\" is {}, but this layer needs {}. Give it another name.",
         spec.name(), own, shape);
  }
  const proto::ParamSpec& first = parameter.spec;
  if ((spec.has_lr_mult() && first.has_lr_mult() && spec.lr_mult() != first.lr_mult()) ||
      (spec.has_decay_mult() && first.has_decay_mult() &&
       spec.decay_mult() != first.decay_mult())) {
    fail(
        "the users of the shared parameter \"{}\" differ in lr_mult or decay_mult. Give them the "
        "same.",
        spec.name());
  }
  parameter.spec.MergeFrom(spec);
}

int ParameterTable::apply(const proto::ParamGroup& group, const std::string& pattern,
                          const NetDescription& net) {
  int members = 0;
  for (const auto& [layer, uses] : uses_) {
    for (int blob = 0; const ParameterUse& use : uses) {
      ParameterInfo& own = parameters_[use.parameter];
      if (!is_in_group(group, pattern, key_of(layer), net.layers[layer].config, blob++,
                       own.request))
        continue;
      ++members;
      if (own.spec.lr_mult() == 0 && !own.is_frozen_by_group) continue;
      if (group.has_lr_mult()) own.spec.set_lr_mult(group.lr_mult());
      if (group.has_decay_mult()) own.spec.set_decay_mult(group.decay_mult());
      own.is_frozen_by_group = own.spec.lr_mult() == 0;
    }
  }
  return members;
}

void ParameterTable::choose_trainable(bool force_backward) {
  for (ParameterInfo& parameter : parameters_) {
    parameter.trainable = parameter.request.role == ParameterRole::Learned &&
                          (parameter.spec.lr_mult() != 0 || force_backward);
  }
}

bool ParameterTable::has_adapters() const {
  return std::ranges::any_of(parameters_, [](const auto& own) { return own.request.is_adapter; });
}

const std::vector<ParameterUse>& ParameterTable::of_layer(int layer) const {
  static const std::vector<ParameterUse> kNone;
  const auto found = uses_.find(layer);
  return found != uses_.end() ? found->second : kNone;
}

std::vector<ParameterUse> ParameterTable::all_uses() const {
  std::vector<ParameterUse> all;
  for (const auto& [layer, uses] : uses_) all.insert(all.end(), uses.begin(), uses.end());
  return all;
}

int ParameterTable::largest_layer() const {
  std::pair<Index, int> largest;
  for (const auto& [layer, uses] : uses_) {
    for (const ParameterUse& use : uses) largest = std::max(largest, {use.shape.count(), layer});
  }
  return largest.second;
}

std::vector<StoredBlob> ParameterTable::inline_blobs(int layer,
                                                     const proto::LayerParameter& config) const {
  const std::vector<ParameterUse>& uses = of_layer(layer);
  std::vector<StoredBlob> blobs;
  if (!config.blobs().empty() && config.blobs_size() != std::ssize(uses))
    fail("give blobs for all of its {}, or none.", counted(std::ssize(uses), "parameter"));
  for (int i = 0; i < config.blobs_size(); ++i) {
    const StoredBlob& blob = blobs.emplace_back(from_proto(config.blobs(i)));
    if (!blob.fits(uses[i].shape))
      fail("its blob {} is {}, but must be {}.", i, blob.tensor.shape, uses[i].shape);
  }
  return blobs;
}

}  // namespace lockstep::inline compiler
