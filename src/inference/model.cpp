// A Model: the weights of a net, loaded once for any number of sessions.
#include "lockstep/model.h"

#include "compiler/deploy_net.h"
#include "inference/loaded_model.h"
#include "net/memory_budget.h"

namespace lockstep {
namespace {

Model load_whole(const std::string& net_file, const std::string& weights_file,
                 const ModelOptions& options) {
  const InferencePlan plan = plan_inference(read_test_net(net_file), options.outputs);
  WeightReader weights(plan.original, weights_file);
  return load_model(plan, whole_of(plan), weights, Context(options.device), options.precision);
}

}  // namespace

LoadedModel::LoadedModel(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
                         Context own_context, std::optional<Precision> precision)
    : inputs(stage.inputs),
      outputs(stage.outputs),
      context(std::move(own_context)),
      net(infer_shapes(describe_stage(plan, stage))),
      executor(*context.device, context.world,
               precision_for(precision, net.description, *context.device)) {
  blame_largest_layer(net, [&] { parameters.allocate(); });
  const std::vector<ParameterUse> all_uses = net.parameters.all_uses();
  std::set<int> written;
  for (int index = inputs.empty() ? 0 : 1; const DeployLayer& layer : stage.layers) {
    const std::vector<ParameterUse>& uses = parameters.of_layer(index++);
    const std::size_t known = written.size();
    for (const ParameterUse& use : uses) written.insert(use.parameter);
    if (written.size() == known) continue;  // All its blobs are tied to earlier ones.
    for (auto use = uses.begin(); const Tensor& blob : weights.read(layer))
      parameters.write(*use++, blob);
    if (traits_of(layer.description.config).has_matrix_first &&
        std::ranges::count(all_uses, uses[0].parameter, &ParameterUse::parameter) == 1)
      packed.mark_expendable(parameters.all()[uses[0].parameter].weights(),
                             uses[0].shape.count() * Index{sizeof(float)});
  }
  executor.compute().synchronize();
}

Model load_model(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
                 Context context, std::optional<Precision> precision) {
  return Model(std::make_shared<LoadedModel>(plan, stage, weights, std::move(context), precision));
}

Model::Model(const std::string& net_file, const std::string& weights_file,
             const ModelOptions& options)
    : Model(load_whole(net_file, weights_file, options)) {}

const Shapes& Model::inputs() const { return loaded_->inputs; }
const Shapes& Model::outputs() const { return loaded_->outputs; }

Index Model::weight_bytes() const {
  return loaded_->parameters.weight_bytes() + loaded_->packed.bytes();
}

}  // namespace lockstep
