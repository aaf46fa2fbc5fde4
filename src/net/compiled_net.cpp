#include "net/compiled_net.h"

#include <glog/logging.h>

namespace lockstep::inline net {

TensorRef TensorRef::holding(Tensor tensor) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(tensor.values));
  return {std::move(tensor.shape), {owner, owner->data()}};
}

Tensor TensorRef::download(Executor& executor) const {
  CHECK(is_plain_floats());
  if (!values) return Tensor(shape);
  return {shape, executor.download(static_cast<const float*>(values.get()), shape.count())};
}

CompiledNet::CompiledNet(const NetInfo& net, ProgramKey key, CompiledGraph graph,
                         Executor& executor, const Target& target)
    : executor_(executor),
      key_(std::move(key)),
      graph_(std::move(graph)),
      program_(forward().graph, graph_.memory, executor, target, layer_names(net.description)) {}

std::vector<Output> CompiledNet::outputs(const StepMetrics& metrics) const {
  const auto read = [&](const std::map<int, Value>& values, int top) {
    return values.contains(top) ? array(values.at(top)).download(executor_).values
                                : std::vector<float>();
  };
  std::vector<Output> outputs;
  for (const Blob& output : forward().outputs) {
    const Shape& shape = output.value.shape();
    Tensor value(shape, output.is_partial() ? metrics.output(output.metrics_offset, shape.count())
                                            : read(graph_.kept, output.top));
    outputs.push_back({output.name, std::move(value), output.loss_weight,
                       read(graph_.divisors, output.top), read(graph_.counts, output.top)});
  }
  return outputs;
}

Program::NamesOf layer_names(const NetDescription& net) {
  return [&net](int index) {
    const LayerDescription& layer = net.layers[index];
    return LayerNames{layer.config.name().empty() ? layer.config.type() : layer.config.name(),
                      layer.place()};
  };
}

}  // namespace lockstep::inline net
