#include "inference/replica.h"

#include "device/cpu/parallel_region.h"

namespace lockstep {

Replica::Replica(LoadedModel& model, Context context)
    : model_(model),
      context_(std::move(context)),
      net_(model.net.description, context_,
           {.net = model.net.options,
            .compile = {.precision = model.executor.precision(),
                        .cached_bytes = context_.cpu_threads > 1 ? cpu::kLastCacheBytes : 0},
            .access = WeightAccess::ReadOnly,
            .packed = &model.packed,
            .cached_programs = model.cached_programs,
            .tensor_group = model.tensor_group}) {
  net_.share_weights(model.parameters);
  net_.allocate();
  for (const auto& [name, shape] : model.outputs) key_.kept.insert(top_of(name));
}

ArrayViews Replica::run(const ModelInputs& inputs) {
  PassInputs given{.outlive_pass = true};
  for (const auto& [name, input] : inputs) {
    const int top = net_.info().tops_named(name).front();
    given.tops[top] = input.array;
    if (input.packing) given.packings[top] = *input.packing;
  }
  const PassResult result = runner_.run(key_, given);
  ArrayViews outputs;
  for (const auto& [name, declared] : model_.outputs) {
    const TensorRef output = result.program->top(top_of(name));
    outputs[name] = {static_cast<const float*>(output.values.get()), output.shape};
  }
  return outputs;
}

}  // namespace lockstep
