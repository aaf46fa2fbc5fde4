#include "compiler/inference_plan.h"

#include "core/error.h"

namespace lockstep::inline compiler {
namespace {

// What writing an element of a blob or fetching a weight costs, in multiply-adds.
constexpr double kCostOfElement = 16;

double cost_of(const Graph& graph, const Node& node) {
  if (!node.op->is_matmul_operand(0)) return 0;
  // Packed attention has a single input.
  const Index weights = node.inputs.size() > 1 ? graph[node.inputs[1]].shape.count() : 0;
  return node.op->multiply_adds(graph, node) + kCostOfElement * static_cast<double>(weights);
}

void refuse_files(const NetDescription& net) {
  for (const LayerDescription& layer : net.layers) {
    const LayerTraits traits = traits_of(layer.config);
    if (traits.role == LayerRole::Data ||
        (traits.role == LayerRole::Sink && !traits.discards_bottoms)) {
      fail("{}: a model takes its data from the caller. Use a deploy net, with an Input layer.",
           layer.place());
    }
  }
}

bool has_bottom(const DeployLayer& layer, const std::string& blob) {
  return std::ranges::count(layer.description.config.bottom(), blob) > 0;
}

// Every layer of the net, with its shapes and its cost.
std::vector<DeployLayer> measure_layers(const NetInfo& net) {
  std::vector<DeployLayer> layers;
  for (const LayerDescription& description : net.description.layers) {
    DeployLayer& layer =
        layers.emplace_back(DeployLayer{description, static_cast<int>(layers.size())});
    layer.description.config.clear_blobs();
    // A `storage` suits the file that training started from, and would round the weights of any
    // other.
    for (proto::ParamSpec& spec : *layer.description.config.mutable_param()) spec.clear_storage();
    for (const ParameterUse& use : net.parameters.of_layer(layer.original))
      layer.weights += use.shape.count();
  }
  for (const Blob& top : net.forward().tops) {
    DeployLayer& layer = layers[top.layer];
    layer.tops[top.name] = top.value.shape();
    // What works in place mostly ends up in another layer's pass.
    if (!has_bottom(layer, top.name))
      layer.cost += kCostOfElement * static_cast<double>(top.value.shape().count());
  }
  const Graph& graph = net.forward().graph;
  for (const Node& node : graph.nodes) layers[node.origin.layer].cost += cost_of(graph, node);
  return layers;
}

// Fills in the plan's inputs and layers.
void choose_layers(InferencePlan& plan) {
  std::vector<LayerDescription> computing;
  std::vector<DeployLayer> layers = measure_layers(plan.original);
  std::erase_if(layers, [](const DeployLayer& layer) {
    return traits_of(layer.description.config).role == LayerRole::Input;
  });
  for (const DeployLayer& layer : layers) computing.push_back(layer.description);
  const Dependencies needed = find_dependencies(computing, plan.outputs);
  for (const std::string& name : needed.inputs)
    plan.inputs[name] = plan.original.forward().inputs.at(name).shape();
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (needed.is_needed[i]) plan.layers.push_back(std::move(layers[i]));
  }
}

bool is_affine(const proto::LayerParameter& config) {
  return traits_of(config).is_channel_affine &&
         !(config.has_phase() && config.phase() == proto::TRAIN);
}

// Lets each layer that can absorb them take over the affine layers that follow it.
void fold_affine_layers(InferencePlan& plan) {
  const ParameterTable& parameters = plan.original.parameters;
  std::vector<int> users(parameters.all().size());
  for (const ParameterUse& use : parameters.all_uses()) ++users[use.parameter];
  const auto is_tied = [&](const ParameterUse& use) { return users[use.parameter] > 1; };

  std::vector<DeployLayer>& layers = plan.layers;
  for (auto head = layers.begin(); head != layers.end(); ++head) {
    proto::LayerParameter& config = head->description.config;
    const auto add_bias = traits_of(config).add_bias;
    if (add_bias == nullptr || std::ranges::any_of(parameters.of_layer(head->original), is_tied))
      continue;
    while (true) {
      const auto reads = [&](const DeployLayer& layer) { return has_bottom(layer, config.top(0)); };
      const auto next = std::find_if(head + 1, layers.end(), reads);
      if (next == layers.end() || !is_affine(next->description.config)) break;
      const std::string& top = next->description.config.top(0);
      if (top != config.top(0) &&
          (plan.outputs.contains(config.top(0)) || std::any_of(next + 1, layers.end(), reads)))
        break;
      config.set_top(0, top);
      add_bias(config);
      head->tops = next->tops;
      head->folded.push_back(next->original);
      layers.erase(next);
    }
  }
}

}  // namespace

InferencePlan plan_inference(NetDescription net, const std::vector<std::string>& outputs) {
  refuse_files(net);
  InferencePlan plan{.original = infer_shapes(std::move(net)),
                     .outputs = {outputs.begin(), outputs.end()}};
  for (const std::string& name : outputs)
    at(plan.original.description.file, [&] { plan.original.tops_named(name); });
  for (const Blob& blob : plan.original.forward().outputs) {
    if (outputs.empty() && plan.original.by_name.contains(blob.name))
      plan.outputs.insert(blob.name);
  }
  choose_layers(plan);
  fold_affine_layers(plan);
  return plan;
}

}  // namespace lockstep::inline compiler
