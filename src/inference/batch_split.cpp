#include "inference/batch_split.h"

#include <algorithm>

#include "compiler/sample_trace.h"
#include "device/cpu/parallel_region.h"
#include "graph/ops/random.h"

namespace lockstep {
namespace {

// A part reads all weights again, and starts a pass of its own.
constexpr double kLeastUsesOfCachedWeight = 256;
constexpr double kLeastUsesOfWeight = 1024;
constexpr double kLeastMultiplyAdds = 2e7;
constexpr double kLeastBalance = 0.85;

// Whether the outputs follow from the inputs and the weights alone.
bool is_pure(const NetInfo& net) {
  return net.hosts.empty() && net.forward().states.empty() &&
         std::ranges::none_of(net.forward().graph.nodes, draws_numbers);
}

// Gives nothing if the layers do not take so many samples.
std::optional<NetInfo> net_for(const LoadedModel& model, const Shapes& inputs, Index samples) {
  Shapes resized;
  for (const auto& [name, shape] : inputs) resized[name] = shape.with(0, samples);
  NetDescription description = model.net.description;
  description.layers.erase(description.layers.begin());
  try {
    return infer_shapes(with_inputs(std::move(description), resized));
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The fewest samples that are worth a part, or a number above `samples`.
Index least_samples(const NetInfo& net, Index samples) {
  const Graph& graph = net.forward().graph;
  double work = 0, weights = 0;
  for (const Node& node : graph.nodes) work += node.op->multiply_adds(graph, node);
  for (const ParameterInfo& parameter : net.parameters.all())
    weights += static_cast<double>(parameter.padded_count());
  const bool are_cached = weights * sizeof(float) <= cpu::kLastCacheBytes;
  const double uses = are_cached ? kLeastUsesOfCachedWeight : kLeastUsesOfWeight;
  const double share = std::max(uses * weights, kLeastMultiplyAdds) / work;
  return static_cast<Index>(std::ceil(std::min(share, 2.0) * static_cast<double>(samples)));
}

}  // namespace

std::optional<BatchSplit> split_batch(const LoadedModel& model, const Shapes& inputs, int threads) {
  const auto rows_of = [](const auto& input) {
    return input.second.rank() > 0 ? input.second[0] : 0;
  };
  const Index samples = inputs.empty() ? 0 : rows_of(*inputs.begin());
  const double balance =
      static_cast<double>(samples) / static_cast<double>(round_up(samples, threads));
  if (samples < 2 || balance < kLeastBalance || !is_pure(model.net) ||
      std::ranges::count(inputs, samples, rows_of) != std::ssize(inputs))
    return std::nullopt;

  const std::optional<NetInfo> whole = net_for(model, inputs, samples);
  if (!whole) return std::nullopt;
  BatchSplit split{samples, samples / (least_samples(*whole, samples) * threads) * threads};
  if (split.parts < 2) return std::nullopt;

  const Index fewest = samples / split.parts;
  const std::optional<NetInfo> part = net_for(model, inputs, fewest);
  if (!part) return std::nullopt;
  const SampleTrace trace(*whole, &part->forward());
  for (const auto& [name, declared] : model.outputs) {
    const Value output = whole->forward().blobs.at(name).value;
    const Shape& shape = split.outputs[name] = output.shape();
    if (!trace.of(output).is_in_order(shape, samples) ||
        part->forward().blobs.at(name).value.shape() != shape.with(0, shape[0] / samples * fewest))
      return std::nullopt;
  }
  return split;
}

}  // namespace lockstep
