#include "compiler/paired_sources.h"

#include <algorithm>

#include "compiler/provenance.h"
#include "data/paired_reading.h"
#include "data/transform.h"

namespace lockstep::inline compiler {
namespace {

struct SourcePair {
  int prediction;
  int target;
};

// The layer that reads files for this bottom, if exactly one does.
std::optional<int> only_file_source(const NetDescription& net, int layer, int bottom) {
  std::set<int> sources;
  for (const TopId& origin : origins(net, layer, bottom)) {
    if (file_batch_size(net.layers[origin.layer].config)) sources.insert(origin.layer);
  }
  return sources.size() == 1 ? std::optional(*sources.begin()) : std::nullopt;
}

// The pairs of a layer's bottoms that describe the same samples, with the prediction first.
std::vector<std::pair<int, int>> compared_bottoms(const NetDescription& net, int layer) {
  if (const auto subtracted = subtracted_target(net, layer))
    return {{1 - *subtracted, *subtracted}};
  const proto::LayerParameter& config = net.layers[layer].config;
  const std::optional<Comparison> comparison = traits_of(config).comparison;
  if (!comparison) return {};
  std::vector<std::pair<int, int>> pairs;
  for (int prediction = 0; prediction < comparison->target; ++prediction)
    pairs.emplace_back(prediction, comparison->target);
  if (comparison->later_bottoms_are_weights) {
    for (int weights = 2; weights < config.bottom_size(); ++weights) pairs.emplace_back(0, weights);
  }
  return pairs;
}

std::vector<SourcePair> source_pairs(const NetDescription& net) {
  const auto batch_size = [&](int layer) { return file_batch_size(net.layers[layer].config); };
  std::vector<SourcePair> pairs;
  for (int layer = 0; layer < std::ssize(net.layers); ++layer) {
    for (const auto& [first, second] : compared_bottoms(net, layer)) {
      const std::optional<int> prediction = only_file_source(net, layer, first);
      const std::optional<int> target = only_file_source(net, layer, second);
      if (prediction && target && batch_size(*prediction) == batch_size(*target))
        pairs.push_back({*prediction, *target});
    }
  }
  return pairs;
}

}  // namespace

std::vector<int> paired_layers(const NetDescription& net, int layer) {
  const std::vector<SourcePair> pairs = source_pairs(net);
  std::set<int> members{layer};
  for (std::size_t known = 0; std::exchange(known, members.size()) < members.size();) {
    for (const auto& [prediction, target] : pairs) {
      if (members.contains(prediction) || members.contains(target))
        members.insert({prediction, target});
    }
  }
  std::vector<int> layers(members.begin(), members.end());
  const auto first = std::ranges::find_if(
      pairs, [&](const SourcePair& pair) { return members.contains(pair.prediction); });
  if (first != pairs.end())
    std::ranges::stable_partition(layers, [&](int own) { return own == first->prediction; });
  return layers;
}

bool any_mixes(const NetDescription& net, const std::vector<int>& layers) {
  return std::ranges::any_of(layers, [&](int layer) {
    const proto::LayerParameter& config = net.layers[layer].config;
    const proto::Phase phase = config.has_phase() ? config.phase() : net.options.state().phase();
    return file_batch_size(config) &&
           mixes_samples(config.transform_param(), phase == proto::TRAIN);
  });
}

void require_paired_size(const NetInfo& net, const std::vector<int>& layers, Index size) {
  for (const int layer : layers) {
    if (!net.datasets.contains(layer)) continue;
    const Index other = net.datasets.at(layer).dataset->size();
    if (other == size) continue;
    fail(
        "it has {}, but {} has {}, and a loss or a metric compares the two sample by sample. Give "
        "each image one target, in the same order.",
        counted(size, "sample"), net.description.layers[layer].place(), other);
  }
}

void align_paired_sources(NetInfo& net, const std::vector<int>& layers) {
  std::vector<ReadingPlan*> plans;
  for (const int layer : layers) {
    if (!net.datasets.contains(layer)) return;
    plans.push_back(&net.datasets.at(layer).plan);
  }
  align_plans(plans);
}

}  // namespace lockstep::inline compiler
