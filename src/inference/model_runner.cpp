#include "inference/model_runner.h"

#include "core/error.h"

namespace lockstep {
namespace {

constexpr DataType type_of(const float* /*data*/) { return DataType::Float32; }
constexpr DataType type_of(const std::int32_t* /*data*/) { return DataType::Int32; }
constexpr DataType type_of(const std::uint8_t* /*data*/) { return DataType::Byte; }

void check_inputs(const Shapes& wanted, const ModelInputs& given) {
  std::vector<std::string> names;
  for (const auto& [name, shape] : wanted) names.push_back(name);
  for (const auto& [name, input] : given) {
    if (!wanted.contains(name))
      fail("the model has no input \"{}\".{}", name, suggestion(name, names));
    if (!input.array.values && input.array.shape.count() > 0)
      fail("the input \"{}\" has no data.", name);
  }
  for (const auto& [name, shape] : wanted) {
    if (!given.contains(name))
      fail("the input \"{}\" is missing. Give it an array such as {}.", name, shape);
    if (const Shape& own = given.at(name).array.shape; own.rank() != shape.rank())
      fail("the input \"{}\" is {}, but must have {}, as {} has.", name, own,
           shape.rank() == 1 ? "1 axis" : fmt::format("{} axes", shape.rank()), shape);
  }
}

}  // namespace

ModelInputs model_inputs(const ArrayViews& views) {
  ModelInputs inputs;
  for (const auto& [name, view] : views)
    inputs[name].array = TensorRef::viewing(view.shape, view.data);
  return inputs;
}

ModelInputs model_inputs(const TypedViews& views) {
  ModelInputs inputs;
  for (const auto& [name, view] : views) {
    const auto viewing = [&shape = view.shape](const auto* data) {
      return TensorRef::viewing(Field{shape, type_of(data)}, data);
    };
    inputs[name].array = std::visit(viewing, view.data);
  }
  return inputs;
}

ModelRunner::ModelRunner(const Model& model)
    : model_(model.loaded()),
      context_(model_->context.reopen()),
      net_(model_->net.description, context_,
           {.compile = {.precision = model_->executor.precision()},
            .access = WeightAccess::ReadOnly,
            .packed = &model_->packed}) {
  net_.share_weights(model_->parameters);
  net_.allocate();
  for (const auto& [name, shape] : model_->outputs) key_.kept.insert(top_of(name));
}

Tensors ModelRunner::run(const ModelInputs& inputs) {
  Tensors outputs;
  for (const auto& [name, view] : run_on_device(inputs))
    outputs[name] = TensorRef::viewing(view.shape, view.data).download(net_.executor());
  return outputs;
}

ArrayViews ModelRunner::run_on_device(const ModelInputs& inputs) {
  check_inputs(model_->inputs, inputs);
  PassInputs given{.outlive_pass = true};
  for (const auto& [name, input] : inputs) {
    const int top = net_.info().tops_named(name).front();
    given.tops[top] = input.array;
    if (input.packing) given.packings[top] = *input.packing;
  }
  const PassResult result = runner_.run(key_, given);
  ArrayViews outputs;
  for (const auto& [name, declared] : model_->outputs) {
    const TensorRef output = result.program->top(top_of(name));
    outputs[name] = {static_cast<const float*>(output.values.get()), output.shape};
  }
  return outputs;
}

}  // namespace lockstep
