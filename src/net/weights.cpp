#include "net/weights.h"

#include <fmt/ranges.h>

#include <cmath>

#include "comm/agreement.h"
#include "core/error.h"
#include "net/weight_file.h"

namespace lockstep {
namespace {

struct Match {
  Parameters& parameters;
  const std::vector<ParameterUse>& uses;
  std::vector<StoredBlob> blobs;
};

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kFew = 4;
  if (names.empty()) return "none";
  const std::span few(names.data(), std::min(kFew, names.size()));
  return fmt::format("{}{}", fmt::join(few, ", "), names.size() > kFew ? ", ..." : "");
}

}  // namespace

LoadedLayers load_weights(const std::string& path, const std::vector<Net*>& nets) {
  WeightFile file(path);
  LoadedLayers result;
  std::vector<Match> matches;
  std::set<LayerKey> taken;
  for (Net* net : nets) {
    Parameters& parameters = net->parameters();
    for (int i = 0; i < std::ssize(net->description().layers); ++i) {
      if (parameters.of_layer(i).empty() || !taken.insert(parameters.key_of(i)).second) continue;
      auto blobs = file.read(parameters.key_of(i), net->description().layers[i], parameters);
      if (!blobs) continue;
      matches.push_back({parameters, parameters.of_layer(i), std::move(*blobs)});
      result.loaded.push_back(parameters.key_of(i).first);
    }
  }
  result.unused = file.unread();

  std::set<int> set;  // The first net's parameters that get values, perhaps through another layer.
  for (const Match& match : matches) {
    if (&match.parameters != &nets.front()->parameters()) continue;
    for (const ParameterUse& use : match.uses) set.insert(use.parameter);
  }
  for (const auto& [key, layer] : nets.front()->parameters().layers()) {
    const auto is_unset = [&](const ParameterUse& use) { return !set.contains(use.parameter); };
    if (std::ranges::any_of(nets.front()->parameters().of_layer(layer), is_unset))
      result.missing.push_back(key.first);
  }
  if (matches.empty() && !(result.missing.empty() && result.unused.empty())) {
    fail(
        "{} has weights for no layer of {}. Layers match by name: the file has {}, and the net "
        "has {}. Use this net's weights, or rename its layers.",
        path, nets.front()->description().file, first_few(result.unused),
        first_few(result.missing));
  }
  for (const Match& match : matches) {
    for (std::size_t i = 0; const StoredBlob& blob : match.blobs) {
      if (!blob.absent) match.parameters.write(match.uses[i], blob.tensor);
      ++i;
    }
  }
  return result;
}

void require_same_weights(Communicator& world, const std::string& path) {
  if (world.size() == 1) return;
  require_agreement(world, {{path, fmt::format("the checksum {:08x}", weights_checksum(path))}});
}

proto::NetParameter capture_weights(const Net& net, bool with_gradients) {
  const Parameters& parameters = net.parameters();
  const NetDescription& description = net.description();
  proto::NetParameter model;
  model.set_name(description.options.name());
  for (int i = 0; i < std::ssize(description.layers); ++i) {
    proto::LayerParameter& layer = *model.add_layer() = description.layers[i].config;
    layer.clear_blobs();
    for (const ParameterUse& use : parameters.of_layer(i)) {
      const Tensor weights = parameters.read(use);
      if (!std::ranges::all_of(weights.values, [](float x) { return std::isfinite(x); })) {
        fail(
            "{}: its weights are no longer finite, so no snapshot is written. Lower base_lr, or "
            "set "
            "clip_gradients.",
            description.layers[i].place());
      }
      proto::BlobProto& blob = *layer.add_blobs() = to_proto(weights);
      if (!with_gradients) continue;
      const std::vector<float> gradient = parameters.read(use, parameters.gradients()).values;
      blob.mutable_diff()->Add(gradient.begin(), gradient.end());
    }
  }
  return model;
}

}  // namespace lockstep
