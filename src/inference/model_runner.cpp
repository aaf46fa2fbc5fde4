#include "inference/model_runner.h"

#include <atomic>

#include "core/error.h"
#include "device/cpu/parallel_region.h"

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

TensorRef rows_of(TensorRef array, Part rows) {
  const Index offset = rows.first * array.shape.count(1) * size_of(array.type);
  array.values = {array.values, static_cast<const std::byte*>(array.values.get()) + offset};
  array.shape = array.shape.with(0, rows.end - rows.first);
  return array;
}

ModelInputs samples_of(ModelInputs inputs, Part samples) {
  for (auto& [name, input] : inputs) {
    input.array = rows_of(input.array, samples);
    if (input.packing) input.packing->edits = rows_of(input.packing->edits, samples);
  }
  return inputs;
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
      whole_(*model_, model_->context.reopen()),
      of_threads_(model_->tensor_group == nullptr ? model_->context.cpu_threads : 0) {}

Tensors ModelRunner::run(const ModelInputs& inputs) {
  Tensors outputs;
  for (const auto& [name, view] : run_on_device(inputs))
    outputs[name] = TensorRef::viewing(view.shape, view.data).download(whole_.net().executor());
  return outputs;
}

ArrayViews ModelRunner::run_on_device(const ModelInputs& inputs) {
  check_inputs(model_->inputs, inputs);
  if (const std::optional<BatchSplit>& split = split_of(inputs)) {
    if (std::optional<ArrayViews> outputs = run_in_parts(inputs, *split)) return *outputs;
  }
  return whole_.run(inputs);
}

const std::optional<BatchSplit>& ModelRunner::split_of(const ModelInputs& inputs) {
  constexpr std::size_t kMostRemembered = 256;
  if (splits_.size() == kMostRemembered) splits_.clear();
  Shapes shapes;
  for (const auto& [name, input] : inputs) shapes[name] = input.array.shape;
  const auto [known, is_new] = splits_.try_emplace(shapes);
  if (is_new && !of_threads_.empty())
    known->second = split_batch(*model_, shapes, static_cast<int>(of_threads_.size()));
  return known->second;
}

// Gives nothing if a part fails. The whole batch then gives the error, with the right sample in it.
std::optional<ArrayViews> ModelRunner::run_in_parts(const ModelInputs& inputs,
                                                    const BatchSplit& split) {
  Tensors joined;  // The last run's outputs may be among the inputs.
  for (const auto& [name, shape] : split.outputs) joined[name] = Tensor(shape);
  std::atomic<Index> next = 0;
  std::atomic<bool> has_failed = false;
  cpu::parallel_shares(static_cast<int>(of_threads_.size()), [&](int thread) {
    try {
      for (Index number; !has_failed && (number = next++) < split.parts;) {
        std::unique_ptr<Replica>& replica = of_threads_[thread];
        if (!replica) replica = std::make_unique<Replica>(*model_, Context(on_cpu(1)));
        const Part part(split.samples, number, split.parts);
        for (const auto& [name, rows] : replica->run(samples_of(inputs, part))) {
          std::vector<float>& all = joined.at(name).values;
          const Index each = std::ssize(all) / split.samples;
          if (rows.shape.count() != (part.end - part.first) * each) has_failed = true;
          if (!has_failed)
            std::copy_n(rows.data, rows.shape.count(), all.data() + part.first * each);
        }
      }
    } catch (const std::exception&) {
      has_failed = true;
    }
  });
  if (has_failed) return std::nullopt;
  joined_ = std::move(joined);
  ArrayViews outputs;
  for (const auto& [name, tensor] : joined_) outputs[name] = {tensor.values.data(), tensor.shape};
  return outputs;
}

}  // namespace lockstep
