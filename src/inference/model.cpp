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

proto::ParamSpec::Storage storage_for(DataType type) {
  return type == DataType::BFloat16  ? proto::ParamSpec::BF16
         : type == DataType::Float16 ? proto::ParamSpec::FP16
                                     : proto::ParamSpec::FP32;
}

// Gives each blob of the stage's description the type that its file has.
void keep_stored_types(NetDescription& net, const Stage& stage, WeightReader& weights) {
  for (auto own = net.layers.end() - std::ssize(stage.layers);
       const DeployLayer& layer : stage.layers) {
    proto::LayerParameter& config = own++->config;
    for (int i = 0; const StoredTensor& blob : weights.open(layer)) {
      if (i == config.param_size()) config.add_param();
      config.mutable_param(i++)->set_storage(storage_for(blob.type));
    }
  }
}

NetInfo connect_stage(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
                      const ModelSetup& setup) {
  NetDescription net = describe_stage(plan, stage);
  if (setup.keeps_stored_types) keep_stored_types(net, stage, weights);
  NetOptions options{.decoding = setup.decoding};
  if (const ProcessGroup* group = setup.tensor_group) {
    options.tensor = {group->rank(), group->size()};
    for (const auto& [name, shape] : stage.outputs) options.tensor.whole_blobs.insert(name);
    if (setup.decoding) options.tensor.whole_blobs.erase(setup.decoding->logits);
  }
  return infer_shapes(std::move(net), options);
}

void write_weights(LoadedModel& model, const Stage& stage, WeightReader& weights) {
  const ParameterTable& table = model.net.parameters;
  const std::vector<ParameterUse> all_uses = table.all_uses();
  std::set<int> written;
  for (int index = stage.inputs.empty() ? 0 : 1; const DeployLayer& layer : stage.layers) {
    const std::vector<ParameterUse>& uses = table.of_layer(index++);
    if (uses.empty()) continue;
    for (auto next = uses.begin(); const StoredTensor& blob : weights.open(layer)) {
      const ParameterUse& use = *next++;
      if (!written.insert(use.parameter).second) continue;  // It is tied to an earlier blob.
      const ParameterInfo& whole = table.all()[use.parameter];
      model.parameters.load(
          use, whole.slice ? whole.slice->of(whole.request.shape, blob.source) : blob.source);
    }
    const Parameter& first = model.parameters.all()[uses[0].parameter];
    if (traits_of(layer.description.config).has_matrix_first &&
        std::ranges::count(all_uses, uses[0].parameter, &ParameterUse::parameter) == 1)
      model.packed.mark_expendable(first.master().memory.get(),
                                   first.request.shape.count() * size_of(first.type));
  }
}

}  // namespace

LoadedModel::LoadedModel(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
                         Context own_context, const ModelSetup& setup)
    : inputs(stage.inputs),
      outputs(stage.outputs),
      context(std::move(own_context)),
      tensor_group(setup.tensor_group != nullptr && setup.tensor_group->size() > 1
                       ? setup.tensor_group
                       : nullptr),
      net(connect_stage(plan, stage, weights, setup)),
      executor(*context.device, context.world,
               precision_for(setup.precision, net.description, *context.device)) {
  const auto is_sliced = [](const ParameterInfo& own) { return own.slice.has_value(); };
  if (tensor_group != nullptr && stage.layers.size() == plan.layers.size() &&
      std::ranges::none_of(net.parameters.all(), is_sliced)) {
    fail(
        "{} has no heads, hidden units or vocabulary that {} tensor-parallel ranks could share. "
        "Use a pipeline, or give each rank the whole net.",
        net.description.file, tensor_group->size());
  }
  blame_largest_layer(net, [&] { parameters.allocate(); });
  write_weights(*this, stage, weights);
  executor.compute().synchronize();
}

Model load_model(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
                 Context context, std::optional<Precision> precision) {
  return Model(std::make_shared<LoadedModel>(plan, stage, weights, std::move(context),
                                             ModelSetup{precision}));
}

Model::Model(const std::string& net_file, const std::string& weights_file,
             const ModelOptions& options)
    : Model(load_whole(net_file, weights_file, options)) {}

const Shapes& Model::inputs() const { return loaded_->inputs; }
const Shapes& Model::outputs() const { return loaded_->outputs; }

Index Model::weight_bytes() const { return loaded_->weight_bytes(); }

}  // namespace lockstep
