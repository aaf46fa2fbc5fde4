#include "inference/blueprint.h"

#include "core/error.h"
#include "device/cpu/cpu_device.h"
#include "inference/folding.h"

namespace lockstep {
namespace {

// What writing an element of a blob costs, in multiply-adds.
constexpr double kCostOfElement = 16;

NetDescription without_sources(NetDescription net) {
  for (const LayerDescription& layer : net.layers) {
    const std::string& type = layer.config.type();
    if ((type.ends_with("Data") && type != "DummyData" && layer.config.bottom().empty()) ||
        type == "HDF5Output")
      fail("{}: a model takes its data from the caller. Use a deploy net, with an Input layer.",
           layer.place());
  }
  return net;
}

bool has_bottom(const ServedLayer& layer, const std::string& blob) {
  return std::ranges::count(layer.description.config.bottom(), blob) > 0;
}

}  // namespace

NetDescription read_deploy_net(const std::string& path) {
  NetDescription net = read_net(path);
  proto::NetState state = net.options.state();
  state.set_phase(proto::TEST);
  return select_layers(std::move(net), state);
}

std::vector<int> count_uses(const Parameters& parameters) {
  std::vector<int> uses(parameters.all().size());
  for (const ParameterUse& use : parameters.all_uses()) ++uses[use.parameter];
  return uses;
}

Blueprint::Blueprint(NetDescription net, const std::string& weights_file,
                     const std::vector<std::string>& outputs)
    : host_(make_cpu_device(1)),
      executor_(*host_, nullptr, Precision::Fp32),
      parts_{without_sources(std::move(net)), {}, 0, 1, Parameters(executor_, nullptr)},
      weights_path_(weights_file),
      outputs_(outputs.begin(), outputs.end()) {
  const NetGraph outline(parts_, {});
  for (const std::string& name : outputs) at(original().file, [&] { outline.blob(name); });
  for (const Blob& blob : outline.outputs) {
    if (outputs.empty() && outline.blobs.contains(blob.name)) outputs_.insert(blob.name);
  }
  choose_layers(outline);
  fold_layers();
  if (!weights_file.empty()) file_.emplace(weights_file);
}

void Blueprint::choose_layers(const NetGraph& outline) {
  std::vector<ServedLayer> all;
  for (const LayerDescription& layer : original().layers)
    all.push_back({layer, static_cast<int>(all.size())});
  for (const Blob& top : outline.tops) {
    ServedLayer& layer = all[top.layer];
    layer.tops[top.name] = top.value.shape();
    // What works in place mostly ends up in another layer's pass.
    if (!has_bottom(layer, top.name))
      layer.cost += kCostOfElement * static_cast<double>(top.value.shape().count());
  }
  for (const Node& node : outline.graph.nodes)
    all[node.origin.layer].cost += node.op->multiply_adds(outline.graph, node);

  std::set<std::string> needed = outputs_;
  for (auto layer = all.rbegin(); layer != all.rend(); ++layer) {
    proto::LayerParameter& config = layer->description.config;
    bool is_needed = false;
    for (const auto& [name, shape] : layer->tops) {
      if (needed.erase(name) == 0) continue;
      is_needed = true;
      if (config.type() == "Input") inputs_[name] = shape;
    }
    if (!is_needed || config.type() == "Input") continue;
    needed.insert(config.bottom().begin(), config.bottom().end());
    config.clear_blobs();
    for (const ParameterUse& use : parts_.parameters.of_layer(layer->original))
      layer->weights += use.shape.count();
    layers_.push_back(std::move(*layer));
  }
  std::ranges::reverse(layers_);
}

// Whether it multiplies each channel by a fixed number, and adds another.
bool Blueprint::is_affine(const ServedLayer& layer) const {
  const proto::LayerParameter& config = layer.description.config;
  if (config.bottom_size() != 1 || (config.has_phase() && config.phase() == proto::TRAIN))
    return false;
  if (config.type() == "BatchNorm")
    return !config.batch_norm_param().has_use_global_stats() ||
           config.batch_norm_param().use_global_stats();
  if (config.type() == "BN" || config.type() == "SyncBN") return true;
  const auto is_by_channel = [](const auto& fields) {
    return fields.axis() == 1 && fields.num_axes() == 1;
  };
  return config.type() == "Scale" ? is_by_channel(config.scale_param())
                                  : config.type() == "Bias" && is_by_channel(config.bias_param());
}

void Blueprint::fold_layers() {
  const std::vector<int> uses = count_uses(parts_.parameters);
  const auto is_shared = [&](const ParameterUse& use) { return uses[use.parameter] > 1; };

  for (auto head = layers_.begin(); head != layers_.end(); ++head) {
    proto::LayerParameter& config = head->description.config;
    if (!can_absorb(config) ||
        std::ranges::any_of(parts_.parameters.of_layer(head->original), is_shared))
      continue;
    while (true) {
      const auto reads = [&](const ServedLayer& layer) { return has_bottom(layer, config.top(0)); };
      const auto next = std::find_if(head + 1, layers_.end(), reads);
      if (next == layers_.end() || !is_affine(*next)) break;
      const std::string& top = next->description.config.top(0);
      if (top != config.top(0) &&
          (outputs_.contains(config.top(0)) || std::any_of(next + 1, layers_.end(), reads)))
        break;
      config.set_top(0, top);
      give_bias(config);
      head->tops = next->tops;
      head->folded.push_back(next->original);
      layers_.erase(next);
    }
  }
}

std::vector<Tensor> Blueprint::read_original(int layer) {
  const Parameters& parameters = parts_.parameters;
  const LayerDescription& description = original().layers[layer];
  const std::vector<ParameterUse>& uses = parameters.of_layer(layer);
  if (uses.empty()) return {};
  std::optional<std::vector<StoredBlob>> stored;
  if (file_) stored = file_->read(parameters.key_of(layer), description, parameters);
  if (!stored)
    stored =
        at(description.place(), [&] { return parameters.inline_blobs(layer, description.config); });
  stored->resize(uses.size(), {.absent = true});

  const auto from_sharer = [&](const ParameterUse& use) {
    for (int other = 0; other < layer; ++other) {
      const std::vector<ParameterUse>& others = parameters.of_layer(other);
      const auto shared = std::ranges::find(others, use.parameter, &ParameterUse::parameter);
      if (shared != others.end()) return read_original(other)[shared - others.begin()].values;
    }
    if (!file_) fail("{}: it needs weights. Name a file that has them.", description.place());
    fail(
        "{}: {} has no weights for it. Layers match by name: use this net's weights, or rename the "
        "layer.{}",
        description.place(), weights_path_, suggestion(description.config.name(), file_->unread()));
  };
  std::vector<Tensor> blobs;
  for (std::size_t i = 0; i < uses.size(); ++i) {
    StoredBlob& blob = (*stored)[i];
    blobs.emplace_back(uses[i].shape,
                       blob.absent ? from_sharer(uses[i]) : std::move(blob.tensor.values));
  }
  return blobs;
}

std::vector<Tensor> Blueprint::read_weights(const ServedLayer& layer) {
  std::vector<Tensor> blobs = read_original(layer.original);
  std::vector<LayerDescription> followers;
  for (const int place : layer.folded) {
    proto::LayerParameter& config = followers.emplace_back(original().layers[place]).config;
    config.clear_blobs();
    for (const Tensor& blob : read_original(place)) *config.add_blobs() = to_proto(blob);
  }
  if (!followers.empty()) absorb(blobs, std::move(followers));
  return blobs;
}

}  // namespace lockstep
