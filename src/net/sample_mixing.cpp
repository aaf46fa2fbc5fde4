#include "net/sample_mixing.h"

#include "distributed/context.h"
#include "net/sample_trace.h"

namespace lockstep::inline net {
namespace {

// A net that is built only to be traced. It takes no memory of a device.
struct TracedNet {
  TracedNet(NetDescription description, Executor& executor)
      : parts{std::move(description), {}, 0, 1, ParameterStore(executor, nullptr)} {}

  // A rank of the same job, were it to hold the whole batch. Its parameters may have other shapes.
  TracedNet(const NetParts& net, Executor& executor)
      : parts{.description = net.description,
              .settings = net.settings,
              .rank = net.rank,
              .ranks = net.ranks,
              .parameters = ParameterStore(executor, nullptr),
              .sources = net.sources,
              .hosts = net.hosts,
              .holds_whole_batch = true} {
    // A user who turns this off wants each rank's own statistics, so they are no reason to refuse.
    parts.settings.sync_batch_norm = true;
  }

  // Returns whether the layers take these shapes.
  bool build(const Request& request = {}) {
    try {
      graph.emplace(parts, request);
    } catch (const Error&) {
      return false;
    }
    return true;
  }

  NetParts parts;
  std::optional<NetGraph> graph;
};

const char* mixing_text(Mixing mixing) {
  switch (mixing) {
    case Mixing::Combination: return "it combines different samples of a batch";
    case Mixing::Position: return "it treats a sample by its place in the batch";
    case Mixing::Selection: return "it picks samples by their places in the batch";
    case Mixing::Reshape: return "it joins neighbouring samples of a batch";
    case Mixing::Statistics: return "it normalises by the statistics of its batch";
    case Mixing::Randomness: return "it draws random numbers for rows that are out of order";
    case Mixing::FixedSize: return "its top's shape does not follow the number of samples";
    case Mixing::Divisor: return "it divides by an axis that does not count the samples";
    case Mixing::Order: return "it gives rows that are not in the order of the samples";
  }
  return "";
}

const char* remedy_on_ranks(Mixing mixing) {
  switch (mixing) {
    case Mixing::FixedSize:
      return "Write the batch axis of a Reshape as 0 or -1, or put a Gather before the layer";
    case Mixing::Randomness:
    case Mixing::Divisor:
    case Mixing::Order:
      return "Keep the samples in order along the first axis there, or put a Gather before the "
             "layer that moves them";
    default:
      return "Put a Gather before it, where the samples are still in order along the first axis, "
             "and a Scatter after it or a Gather on the labels too";
  }
}

bool splits_batch_over_ranks(const NetParts& net) {
  return net.ranks > 1 && net.settings.batch_is_global();
}

// Sources and DummyData follow the batch by themselves. The shapes of Input and Python layers are
// those of one rank, so they grow if they have some rows for each of its samples.
Request whole_batch_request(const NetParts& net, const NetGraph& outline) {
  const auto [first, count, global] = *outline.batch;
  Request request;
  for (int place = 0; const Blob& top : outline.tops) {
    Shape shape = top.value.shape();
    const bool per_rank = info(top.value).per_rank;
    if (per_rank && top.loss_weight == 0 && count > 0 && shape.rank() > 0 && shape[0] % count == 0)
      shape = shape.with(0, shape[0] / count * global);
    if (net.hosts.contains(top.layer)) request.given[place] = {shape, per_rank};
    if (net.description.layers[top.layer].config.type() == "Input")
      request.input_shapes[top.name] = shape;
    ++place;
  }
  return request;
}

// Of all that a pass leaves behind: its loss, its outputs and the rows that it writes.
void refuse_mixed_results(const NetParts& net, const NetGraph& graph, const NetGraph* resized) {
  const SampleTrace trace(net, graph, resized);
  const TopMap map(net, graph);
  std::vector results{trace.of(graph.loss)};
  for (const Blob& output : graph.outputs) results.push_back(trace.of(output.value));
  for (const Sink& sink : graph.sinks) {
    for (const int top : map.bottoms_of[sink.layer])
      results.push_back(trace.of_rows(graph.tops[top]));
  }
  std::erase_if(results,
                [](const auto& result) { return result.kind != SampleLayout::Kind::Mixed; });
  if (results.empty()) return;
  const SampleLayout cause = std::ranges::min(results, {}, &SampleLayout::layer);
  fail(
      "{}: {}, and each rank has only a part of the batch. So the result would depend on the "
      "number of ranks, which global_batch_size rules out. {}. If each rank is meant to work on a "
      "batch of its own, remove global_batch_size.",
      net.description.layers[cause.layer].place(), mixing_text(cause.mixing),
      remedy_on_ranks(cause.mixing));
}

void refuse_mixed_rows(const NetDescription& net, const std::string& blob,
                       const SampleLayout& layout) {
  if (layout.kind != SampleLayout::Kind::Mixed && layout.kind != SampleLayout::Kind::Summed) return;
  const std::string place = net.layers[layout.layer].place();
  if (layout.mixing == Mixing::Order) {
    fail(
        "{}: \"{}\" is joined or permuted along the first axis, so its rows are not in the order "
        "of the samples. Name another blob, or give --batch_size 1.",
        place, blob);
  }
  fail("{}: {}, so a row of \"{}\" would depend on the other inputs in its batch. {}", place,
       mixing_text(layout.mixing), blob,
       layout.mixing == Mixing::Statistics
           ? "Remove its use_global_stats: false or phase: TRAIN, so that it takes the stored "
             "statistics."
           : "Name an earlier blob in --blobs, or give --batch_size 1 to run each sample alone.");
}

}  // namespace

NetGraph make_outline(NetParts& net, Executor& executor) {
  try {
    return {net, {}};
  } catch (const Error&) {
    if (!splits_batch_over_ranks(net)) throw;
    if (TracedNet whole(net, executor); whole.build())
      refuse_mixed_results(whole.parts, *whole.graph, nullptr);
    throw;
  }
}

// A rank's own part may be one sample, which hides all mixing. So the trace takes the whole batch,
// unless the net's sizes only fit the part.
void require_rank_invariance(const NetParts& net, const NetGraph& outline, Executor& executor) {
  if (!splits_batch_over_ranks(net) || !outline.batch) return;
  if (!net.settings.sync_batch_norm) {
    TracedNet part(net, executor);
    part.parts.holds_whole_batch = false;
    return require_rank_invariance(part.parts, part.graph.emplace(part.parts, Request()), executor);
  }
  if (TracedNet whole(net, executor); whole.build(whole_batch_request(net, outline))) {
    refuse_mixed_results(whole.parts, *whole.graph, &outline);
  } else {
    refuse_mixed_results(net, outline, nullptr);
  }
}

void require_independent_rows(const std::function<NetDescription(Index)>& net_for,
                              const std::vector<std::string>& outputs, Index samples,
                              Index own_samples) {
  const Context host(on_cpu(1));
  Executor executor(*host.device, host.world, Precision::Fp32);
  // A batch of one hides all mixing, so two stand in for it, unless the net takes only one.
  const bool is_alone = samples == 1;
  TracedNet net(net_for(is_alone ? 2 : samples), executor);
  TracedNet resized(net_for(is_alone ? 1 : own_samples), executor);
  if (!net.build() || !resized.build()) return;
  const SampleTrace trace(net.parts, *net.graph, &*resized.graph);
  for (const std::string& name : outputs) {
    const Blob& blob = net.graph->blobs.at(name);
    if (!is_alone) {
      refuse_mixed_rows(net.parts.description, name, trace.of_rows(blob));
    } else if (const Shape& one = resized.graph->blob(name).shape();
               blob.value.shape() == one.with(0, 2 * one[0])) {
      refuse_mixed_rows(net.parts.description, name, trace.of(blob.value));
    }
  }
}

}  // namespace lockstep::inline net
