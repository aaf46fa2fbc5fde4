#include "net/weights.h"

#include <fmt/ranges.h>

#include <cmath>

#include "comm/agreement.h"
#include "core/error.h"
#include "net/weight_file.h"

namespace lockstep {
namespace {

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
  const auto read = [&](const Net& net, int layer) -> const std::vector<StoredBlob>& {
    return file.read(layer, net.description().layers[layer], net.parameters());
  };
  // Each layer is read once to check it, and again to load it, so only one is held at a time.
  std::vector<std::pair<Net*, int>> matches;
  std::set<LayerKey> taken;
  std::set<int> set;  // The first net's parameters that get values, perhaps through another layer.
  for (Net* net : nets) {
    const Parameters& parameters = net->parameters();
    for (int i = 0; i < std::ssize(net->description().layers); ++i) {
      if (parameters.of_layer(i).empty() || !taken.insert(parameters.key_of(i)).second) continue;
      const std::vector<StoredBlob>& blobs = read(*net, i);
      if (blobs.empty()) continue;
      matches.emplace_back(net, i);
      result.loaded.push_back(parameters.key_of(i).first);
      for (std::size_t k = 0; net == nets.front() && k < blobs.size(); ++k) {
        if (!blobs[k].absent) set.insert(parameters.of_layer(i)[k].parameter);
      }
    }
  }
  result.unused = file.unread();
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
  for (const auto& [net, layer] : matches) {
    Parameters& parameters = net->parameters();
    for (auto use = parameters.of_layer(layer).begin();
         const StoredBlob& blob : read(*net, layer)) {
      if (!blob.absent) parameters.write(*use, blob.tensor);
      ++use;
    }
  }
  return result;
}

void require_same_weights(Communicator& world, const std::string& path) {
  if (world.size() == 1) return;
  require_agreement(world, {{path, fmt::format("the checksum {:08x}", weights_checksum(path))}});
}

proto::NetParameter outline_weights(const Net& net) {
  const Parameters& parameters = net.parameters();
  const NetDescription& description = net.description();
  proto::NetParameter model;
  model.set_name(description.options.name());
  for (int i = 0; i < std::ssize(description.layers); ++i) {
    proto::LayerParameter& layer = *model.add_layer() = description.layers[i].config;
    layer.clear_blobs();
    for (const ParameterUse& use : parameters.of_layer(i))
      *layer.add_blobs() = outline_blob(use.shape);
  }
  return model;
}

proto::NetParameter capture_weights(const Net& net, bool with_gradients) {
  const Parameters& parameters = net.parameters();
  proto::NetParameter model = outline_weights(net);
  for (int i = 0; i < model.layer_size(); ++i) {
    for (int k = 0; const ParameterUse& use : parameters.of_layer(i)) {
      proto::BlobProto& blob = *model.mutable_layer(i)->mutable_blobs(k++) =
          parameters.read_blob(use);
      if (!std::ranges::all_of(blob.data(), [](float x) { return std::isfinite(x); })) {
        fail(
            "{}: its weights are no longer finite, so no snapshot is written. Lower base_lr, or "
            "set clip_gradients.",
            net.description().layers[i].place());
      }
      if (with_gradients)
        blob.mutable_diff()->Swap(parameters.read_blob(use, parameters.gradients()).mutable_data());
    }
  }
  return model;
}

}  // namespace lockstep
