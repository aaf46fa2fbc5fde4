#include "net/weight_checks.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include "compiler/dead_layers.h"
#include "distributed/agreement.h"
#include "layers/filler.h"
#include "net/class_names.h"

namespace lockstep::inline net {
namespace {

struct ZeroWeight {
  int layer;
  ParameterUse use;
};

bool is_frozen_parameter(const Parameter& parameter) {
  return parameter.request.role == ParameterRole::Frozen || parameter.spec.lr_mult() == 0;
}

// Biases and statistics may well be zero, and a Python layer chooses its own first values.
std::vector<ZeroWeight> find_zero_weights(const Net& net, ProcessGroup& world) {
  const ParameterStore& parameters = net.parameters();
  std::vector<ZeroWeight> zeros;
  std::vector<ConfigEntry> facts;
  for (int layer = 0; layer < std::ssize(net.description().layers); ++layer) {
    if (net.info().hosts.contains(layer)) continue;
    for (const ParameterUse& use : parameters.of_layer(layer)) {
      const ParameterRequest& request = parameters.all()[use.parameter].request;
      if (request.is_bias || request.role == ParameterRole::Statistic) continue;
      const bool is_zero = parameters.is_all_zero(use);
      if (is_zero) zeros.push_back({layer, use});
      facts.push_back({net.description().layers[layer].place() + ": its weight",
                       is_zero ? "all zeros" : "other values"});
    }
  }
  require_agreement(world, facts, "Fill it on every rank.");
  return zeros;
}

void refuse_frozen_zeros(const Net& net, const std::vector<ZeroWeight>& zeros,
                         ProcessGroup& world) {
  const auto unfilled = std::ranges::find_if(zeros, [&](const ZeroWeight& zero) {
    const Parameter& parameter = net.parameters().all()[zero.use.parameter];
    return is_frozen_parameter(parameter) && parameter.request.starts_at_zero() &&
           !parameter.is_given;
  });
  // Only rank 0 reads a snapshot, so it alone knows what that gave.
  const int layer = all_gather(world, unfilled != zeros.end() ? unfilled->layer : -1).front();
  if (layer < 0) return;
  fail(
      "{}: its weights are frozen and all zero, since it names no filler and no file gave it any. "
      "Load them with --weights, fill them before the first step, or name a filler such as "
      "bilinear or constant.",
      net.description().layers[layer].place());
}

void refuse_adapters_without_base(const Net& net, ProcessGroup& world) {
  const ParameterStore& parameters = net.parameters();
  int bare = -1;
  for (int layer = 0; layer < std::ssize(net.description().layers) && bare < 0; ++layer) {
    const std::vector<ParameterUse>& uses = parameters.of_layer(layer);
    if (uses.empty()) continue;
    const Parameter& last = parameters.all()[uses.back().parameter];
    if (last.request.is_adapter && last.is_given && !parameters.all()[uses[0].parameter].is_given)
      bare = layer;
  }
  if (const int layer = all_gather(world, bare).front(); layer >= 0) {
    fail("{}: it got an adapter, but not the weights that it adapts. Give --weights BASE,ADAPTER.",
         net.description().layers[layer].place());
  }
}

void fill_dead_weights(Net& net, const std::vector<ZeroWeight>& zeros) {
  ParameterStore& parameters = net.parameters();
  std::set<int> zero_layers;
  for (const ZeroWeight& zero : zeros) zero_layers.insert(zero.layer);
  const std::set<int> dead = find_dead_layers(net.info(), zero_layers);
  proto::FillerParameter xavier;
  xavier.set_type("xavier");
  std::vector<std::string> filled;
  for (const auto& [layer, use] : zeros) {
    const Parameter& parameter = parameters.all()[use.parameter];
    if (!dead.contains(layer) || is_frozen_parameter(parameter) ||
        !parameter.request.starts_at_zero())
      continue;
    parameters.write(use, fill(xavier, parameter.request.shape, parameter.key));
    filled.push_back(parameters.key_of(layer).first);
  }
  if (filled.empty()) return;
  net.parameters().broadcast();  // Processors may round differently.
  filled.erase(std::unique(filled.begin(), filled.end()), filled.end());
  LOG(INFO) << fmt::format(
      "Filling with xavier, since they name no filler and could never learn from zeros: {}",
      fmt::join(filled, ", "));
}

}  // namespace

bool has_fixed_filler(const ParameterTable& parameters, int layer, std::size_t blob) {
  const ParameterRequest& request =
      parameters.all()[parameters.of_layer(layer)[blob].parameter].request;
  if (request.names_filler()) return !is_random(request.filler);
  return request.is_bias && blob > 0 && has_fixed_filler(parameters, layer, 0);
}

void require_weights(const Net& net, std::string_view remedy) {
  const ParameterStore& parameters = net.parameters();
  for (int layer = 0; layer < std::ssize(net.description().layers); ++layer) {
    const std::vector<ParameterUse>& uses = parameters.of_layer(layer);
    for (std::size_t blob = 0; blob < uses.size(); ++blob) {
      const Parameter& parameter = parameters.all()[uses[blob].parameter];
      if (parameter.is_given || parameter.is_shared ||
          has_fixed_filler(parameters.table(), layer, blob))
        continue;
      fail("{}: it got no weights, so the net's results would mean nothing. {}",
           net.description().layers[layer].place(), remedy);
    }
  }
}

void prepare_test_net(Net& net, const Net& training) {
  label_for_test(net, training);
  require_weights(net,
                  "Give it the name of a layer of the training net, a file in the solver's "
                  "`weights`, or a fixed filler such as bilinear.");
}

void prepare_weights_for_training(Net& net, ProcessGroup& world) {
  if (net.info().parameters.has_adapters()) refuse_adapters_without_base(net, world);
  const std::vector<ZeroWeight> zeros = find_zero_weights(net, world);
  if (zeros.empty()) return;
  refuse_frozen_zeros(net, zeros, world);
  fill_dead_weights(net, zeros);
}

}  // namespace lockstep::inline net
