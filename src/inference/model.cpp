#include "inference/folding.h"
#include "inference/loaded_model.h"
#include "solver/config.h"

namespace lockstep {
namespace {

NetDescription description_of(const Blueprint& blueprint, const Stage& stage) {
  NetDescription net{blueprint.original().file, blueprint.original().options};
  if (!stage.inputs.empty()) net.layers.push_back(input_layer_for(stage.inputs, net.file));
  for (const ServedLayer& layer : stage.layers) net.layers.push_back(layer.description);
  return net;
}

Model load_whole(const std::string& net_file, const std::string& weights_file,
                 const ModelOptions& options) {
  Blueprint blueprint(read_deploy_net(net_file), weights_file, options.outputs);
  return load_model(blueprint, whole_of(blueprint), Context(options.device), options.precision);
}

}  // namespace

LoadedModel::LoadedModel(Blueprint& blueprint, const Stage& stage, Context own_context,
                         std::optional<Precision> precision)
    : inputs(stage.inputs),
      outputs(stage.outputs),
      context(std::move(own_context)),
      executor(*context.device, context.world,
               precision.value_or(precision_for({}, blueprint.original(), *context.device))),
      net(description_of(blueprint, stage), {.is_frozen = true}, executor, context.world),
      packed(*context.device) {
  ParameterStore& parameters = net.parameters();
  const std::vector<ParameterUse> all_uses = parameters.all_uses();
  std::set<int> written;
  for (int place = inputs.empty() ? 0 : 1; const ServedLayer& layer : stage.layers) {
    const std::vector<ParameterUse>& uses = parameters.of_layer(place++);
    const std::size_t known = written.size();
    for (const ParameterUse& use : uses) written.insert(use.parameter);
    if (written.size() == known) continue;  // All its blobs are tied to earlier ones.
    for (auto use = uses.begin(); const Tensor& blob : blueprint.read_weights(layer))
      parameters.write(*use++, blob);
    if (layer.description.config.type() == "InnerProduct" &&
        std::ranges::count(all_uses, uses[0].parameter, &ParameterUse::parameter) == 1)
      packed.mark_expendable(parameters.all()[uses[0].parameter].weights,
                             uses[0].shape.count() * Index{sizeof(float)});
  }
  executor.compute().synchronize();
}

Model load_model(Blueprint& blueprint, const Stage& stage, Context context,
                 std::optional<Precision> precision) {
  return Model(std::make_shared<LoadedModel>(blueprint, stage, std::move(context), precision));
}

Model::Model(const std::string& net_file, const std::string& weights_file,
             const ModelOptions& options)
    : Model(load_whole(net_file, weights_file, options)) {}

const Shapes& Model::inputs() const { return loaded_->inputs; }
const Shapes& Model::outputs() const { return loaded_->outputs; }

Index Model::weight_bytes() const {
  return loaded_->net.parameters().weight_bytes() + loaded_->packed.bytes();
}

}  // namespace lockstep
