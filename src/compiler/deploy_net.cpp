#include "compiler/deploy_net.h"

#include <algorithm>
#include <span>

#include "core/error.h"
#include "layers/traits.h"

namespace lockstep::inline compiler {
namespace {

using Layers = std::vector<LayerDescription>;

bool has_any(const auto& blobs, const BlobNames& names) {
  return std::ranges::any_of(blobs, [&](const std::string& blob) { return names.contains(blob); });
}

BlobNames tops_of(const Layers& layers) {
  BlobNames tops;
  for (const auto& [config, line] : layers) tops.insert(config.top().begin(), config.top().end());
  return tops;
}

// Moves the layers whose tops become inputs out of `layers`, and returns them.
Layers take_feeders(Layers& layers, DeployStyle style) {
  const auto brings_real_data = [&](const LayerDescription& layer) {
    return brings_samples(layer.config) ||
           (style == DeployStyle::Predictions && layer.config.bottom().empty() &&
            traits_of(layer.config).runs_on_host);
  };
  const bool has_real_data = std::ranges::any_of(layers, brings_real_data);
  const auto stays = [&](const LayerDescription& layer) {
    if (style != DeployStyle::Predictions || traits_of(layer.config).role != LayerRole::Synthetic)
      return !brings_real_data(layer);
    bool is_constant = has_real_data;  // Otherwise it stands for the data, as in a benchmark.
    for (int top = 0; top < layer.config.top_size(); ++top)
      is_constant &= constant_value(layer.config, top).has_value();
    return is_constant;
  };
  const auto rest = std::ranges::stable_partition(layers, stays);
  Layers feeders(rest.begin(), rest.end());
  layers.erase(rest.begin(), rest.end());
  return feeders;
}

// The predictor fills only the first top of a data layer, so it takes all later ones for labels.
BlobNames labels_of(const Layers& feeders, DeployStyle style) {
  BlobNames labels;
  for (const auto& [config, line] : feeders) {
    const LayerTraits traits = traits_of(config);
    if (traits.role == LayerRole::Data && config.top_size() > 1 &&
        (traits.data.has_labels || style == DeployStyle::Probabilities))
      labels.insert(config.top().begin() + 1, config.top().end());
  }
  return labels;
}

// It goes from the last layer to the first, so that of several losses the last gets the plain name.
void add_probabilities(Layers& layers) {
  for (Index i = std::ssize(layers) - 1; i >= 0; --i) {
    proto::LayerParameter& loss = layers[i].config;
    const std::string type = traits_of(loss).comparison.value_or(Comparison()).activation;
    if (type.empty()) continue;
    const auto does_it = [&](const LayerDescription& other) {
      return other.config.type() == type && has_any(other.config.bottom(), {loss.bottom(0)});
    };
    if (loss.top_size() < 2 && std::ranges::any_of(layers, does_it)) continue;
    LayerDescription added{.line = layers[i].line};
    added.config.set_name(loss.name());
    added.config.set_type(type);
    added.config.add_bottom(loss.bottom(0));
    if (loss.has_softmax_param()) *added.config.mutable_softmax_param() = loss.softmax_param();
    if (loss.top_size() > 1) {
      added.config.add_top(loss.top(1));
      loss.mutable_top()->RemoveLast();
    } else {
      added.config.add_top(tops_of(layers).contains("prob") ? loss.name() + "_prob" : "prob");
    }
    layers.insert(layers.begin() + i, std::move(added));
  }
}

// Whether the layer is a loss, a metric or a sink. Any layer is a loss if it has a loss_weight, and
// if no later layer reads its tops and the user has not asked for them.
bool only_judges(const Layers& layers, std::size_t index, BlobNames wanted) {
  const proto::LayerParameter& config = layers[index].config;
  const LayerRole role = traits_of(config).role;
  if (role == LayerRole::Loss || role == LayerRole::Metric || role == LayerRole::Sink) return true;
  if (!has_loss_weight(config)) return false;
  for (const auto& [later, line] : std::span(layers).subspan(index + 1))
    wanted.insert(later.bottom().begin(), later.bottom().end());
  return !has_any(config.top(), wanted);
}

// The blobs that no later layer reads, in the order in which the net gives them.
class UnreadBlobs {
 public:
  // A pinned blob stays even if it is read.
  void add(const std::string& name, bool is_pinned = false) {
    if (std::ranges::count(names_, name) == 0) names_.push_back(name);
    if (is_pinned) pinned_.insert(name);
  }
  void read(const proto::LayerParameter& layer) {
    for (const std::string& name : layer.bottom()) {
      if (!pinned_.contains(name)) std::erase(names_, name);
    }
  }
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_;
  BlobNames pinned_;
};

// The outputs of the style Predictions.
std::vector<std::string> find_predictions(const Layers& layers, const BlobNames& fed,
                                          BlobNames labels) {
  UnreadBlobs unread;
  BlobNames verdicts;  // The tops of losses and metrics, and all that is computed from those.
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const proto::LayerParameter& config = layers[i].config;
    const auto is_label = [&](const std::string& name) { return labels.contains(name); };
    unread.read(config);
    if (has_any(config.bottom(), verdicts)) {
      verdicts.insert(config.top().begin(), config.top().end());
    } else if (only_judges(layers, i, {})) {
      verdicts.insert(config.top().begin(), config.top().end());
      const LayerTraits traits = traits_of(config);
      int wanted = traits.comparison ? traits.comparison->target : traits.discards_bottoms ? 0 : 1;
      for (const std::string& name : config.bottom()) {
        if (!fed.contains(name) && !is_label(name) && wanted-- > 0) unread.add(name, true);
      }
    } else if (!config.bottom().empty() && std::ranges::all_of(config.bottom(), is_label)) {
      labels.insert(config.top().begin(), config.top().end());
    } else {
      for (const std::string& name : config.top()) unread.add(name);
    }
  }
  return unread.names();
}

// The outputs of the style Probabilities. Constants, such as made-up labels, do not count.
std::vector<std::string> find_unread_results(const Layers& layers, BlobNames fed) {
  UnreadBlobs unread;
  for (const auto& [config, line] : layers) {
    if (!has_any(config.bottom(), fed)) continue;
    unread.read(config);
    for (const std::string& name : config.top()) unread.add(name);
    fed.insert(config.top().begin(), config.top().end());
  }
  return unread.names();
}

// Gather and Scatter treat each bottom by itself, so they stay for those that are not lost.
void remove_lost_pairs(proto::LayerParameter& config, BlobNames& lost) {
  for (int i = std::min(config.bottom_size(), config.top_size()) - 1; i >= 0; --i) {
    if (config.bottom_size() == 1 || !lost.contains(config.bottom(i))) continue;
    lost.insert(config.top(i));
    config.mutable_bottom()->DeleteSubrange(i, 1);
    config.mutable_top()->DeleteSubrange(i, 1);
  }
}

// Removes the layers that `goes` picks, and those that need a lost blob. Their tops are lost too.
void remove_layers(Layers& layers, BlobNames& lost, const auto& goes) {
  Layers kept;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    proto::LayerParameter& config = layers[i].config;
    if (traits_of(config).exchange != Exchange::None) remove_lost_pairs(config, lost);
    if (goes(i) || has_any(config.bottom(), lost)) {
      lost.insert(config.top().begin(), config.top().end());
      continue;
    }
    config.clear_loss_weight();
    config.clear_propagate_down();
    kept.push_back(std::move(layers[i]));
  }
  layers = std::move(kept);
}

void check_outputs(const DeployNet& deploy, BlobNames known, const BlobNames& lost) {
  known.merge(tops_of(deploy.net.layers));
  std::erase_if(known, [&](const std::string& name) { return lost.contains(name); });
  for (const std::string& name : deploy.outputs) {
    if (lost.contains(name))
      fail("{}: \"{}\" is a loss or needs labels. Name another blob.", deploy.net.file, name);
    if (!known.contains(name)) {
      fail("{} has no blob \"{}\".{}", deploy.net.file, name,
           suggestion(name, {known.begin(), known.end()}));
    }
  }
}

}  // namespace

NetDescription read_test_net(const std::string& path) {
  return select_layers(read_net(path), proto::TEST);
}

bool brings_samples(const proto::LayerParameter& layer) {
  const LayerRole role = traits_of(layer).role;
  return layer.bottom().empty() && (role == LayerRole::Input || role == LayerRole::Data);
}

DeployNet make_deploy_net(NetDescription net, std::vector<std::string> outputs, DeployStyle style) {
  DeployNet deploy{.net = std::move(net), .outputs = std::move(outputs)};
  Layers& layers = deploy.net.layers;
  const Layers feeders = take_feeders(layers, style);
  BlobNames fed = tops_of(feeders);
  BlobNames lost;
  if (style == DeployStyle::Probabilities) {
    const BlobNames wanted(deploy.outputs.begin(), deploy.outputs.end());
    lost = labels_of(feeders, style);
    add_probabilities(layers);
    remove_layers(layers, lost, [&](std::size_t i) {
      return only_judges(layers, i, wanted) && !traits_of(layers[i].config).discards_bottoms;
    });
    if (wanted.empty()) deploy.outputs = find_unread_results(layers, fed);
  } else if (deploy.outputs.empty()) {
    deploy.outputs = find_predictions(layers, fed, labels_of(feeders, style));
  }
  check_outputs(deploy, fed, lost);

  BlobNames needed =
      find_dependencies(layers, {deploy.outputs.begin(), deploy.outputs.end()}).inputs;
  for (const LayerDescription& feeder : feeders) {
    for (const std::string& top : feeder.config.top()) {
      if (needed.erase(top) == 0) continue;
      deploy.inputs.push_back({top, feeder});
      fed.erase(top);
    }
  }
  for (const std::string& name : needed) deploy.inputs.push_back({name});
  remove_layers(layers, fed, [](std::size_t) { return false; });
  return deploy;
}

}  // namespace lockstep::inline compiler
