#include "inference/blueprint.h"

#include "core/error.h"
#include "inference/folding.h"
#include "net/weight_checks.h"

namespace lockstep::inline inference {
namespace {

// What writing an element of a blob or fetching a weight costs, in multiply-adds.
constexpr double kCostOfElement = 16;

double cost_of(const Graph& graph, const Node& node) {
  if (!node.op->is_matmul_operand(1)) return 0;
  return node.op->multiply_adds(graph, node) +
         kCostOfElement * static_cast<double>(graph[node.inputs[1]].shape.count());
}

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

Blueprint::Blueprint(NetDescription net, const std::string& weights_file,
                     const std::vector<std::string>& outputs)
    : host_(on_cpu(1)),
      executor_(*host_.device, host_.world, Precision::Fp32),
      parts_{without_sources(std::move(net)), {}, 0, 1, ParameterStore(executor_, nullptr)},
      outputs_(outputs.begin(), outputs.end()) {
  const NetGraph outline(parts_, {});
  for (const std::string& name : outputs) at(original().file, [&] { outline.blob(name); });
  for (const Blob& blob : outline.outputs) {
    if (outputs.empty() && outline.blobs.contains(blob.name)) outputs_.insert(blob.name);
  }
  users_.resize(parts_.parameters.all().size());
  for (int layer = 0; layer < std::ssize(original().layers); ++layer) {
    for (std::size_t blob = 0; const ParameterUse& use : parts_.parameters.of_layer(layer))
      users_[use.parameter].emplace_back(layer, blob++);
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
    all[node.origin.layer].cost += cost_of(outline.graph, node);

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

bool Blueprint::shares_weights(const ServedLayer& layer) const {
  return std::ranges::any_of(
      parts_.parameters.of_layer(layer.original),
      [&](const ParameterUse& use) { return users_[use.parameter].size() > 1; });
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
  for (auto head = layers_.begin(); head != layers_.end(); ++head) {
    proto::LayerParameter& config = head->description.config;
    if (!can_absorb(config) || shares_weights(*head)) continue;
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

std::vector<StoredBlob> Blueprint::stored_blobs(int layer) {
  const ParameterStore& parameters = parts_.parameters;
  const LayerDescription& description = original().layers[layer];
  if (file_) {
    std::vector<StoredBlob> stored = file_->read(layer, description, parameters);
    if (!stored.empty()) return stored;
  }
  return at(description.place(),
            [&] { return parameters.inline_blobs(layer, description.config); });
}

// As in training, a shared blob has the values of the last layer that has any.
std::vector<Tensor> Blueprint::read_original(int layer) {
  std::map<int, std::vector<StoredBlob>> stored;
  const auto values_of = [&](const ParameterUse& use, std::size_t blob) {
    const auto& users = users_[use.parameter];
    for (auto user = users.rbegin(); user != users.rend(); ++user) {
      if (!stored.contains(user->first)) stored[user->first] = stored_blobs(user->first);
      const std::vector<StoredBlob>& blobs = stored[user->first];
      if (user->second < blobs.size() && !blobs[user->second].absent)
        return blobs[user->second].tensor.values;
    }
    if (has_fixed_filler(parts_.parameters, layer, blob))
      return parts_.parameters.all()[use.parameter].first_values().values;
    const LayerDescription& description = original().layers[layer];
    if (!file_) fail("{}: it needs weights. Name a file that has them.", description.place());
    fail(
        "{}: {} has no weights for it. Layers match by name: use this net's weights, or rename the "
        "layer.{}",
        description.place(), file_->path(), suggestion(description.config.name(), file_->unread()));
  };
  std::vector<Tensor> blobs;
  for (const ParameterUse& use : parts_.parameters.of_layer(layer))
    blobs.emplace_back(use.shape, values_of(use, blobs.size()));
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

}  // namespace lockstep::inline inference
