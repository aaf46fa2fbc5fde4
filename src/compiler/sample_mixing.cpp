#include "compiler/sample_mixing.h"

#include "compiler/sample_trace.h"

namespace lockstep::inline compiler {
namespace {

// Returns the net for the shapes of `key`, or nothing if its layers do not take them.
std::optional<NetInfo> try_to_connect(NetInfo net, const ProgramKey& key = {}) {
  try {
    connect_layers(net, key);
  } catch (const Error&) {
    return std::nullopt;
  }
  return net;
}

// A net like this one, to be traced. Its parameters may come out in other shapes.
NetInfo twin_of(const NetInfo& net, bool holds_whole_batch) {
  NetInfo twin{.description = net.description,
               .options = net.options,
               .datasets = net.datasets,
               .hosts = net.hosts};
  twin.options.holds_whole_batch = holds_whole_batch;
  // A user who turns this off wants each rank's own statistics, so they are no reason to refuse.
  twin.options.sync_batch_norm = true;
  return twin;
}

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

bool splits_batch_over_ranks(const NetInfo& net) {
  return net.options.ranks > 1 && net.options.batch_is_global();
}

// Sources and DummyData follow the batch by themselves. The shapes of Input and Python layers are
// those of one rank, so they grow if they have some rows for each of its samples.
ProgramKey whole_batch_key(const NetInfo& net) {
  const auto [first, count, global] = *net.forward().batch;
  ProgramKey key;
  for (const Blob& top : net.forward().tops) {
    Shape shape = top.value.shape();
    const bool is_sharded = !info(top.value).is_replicated();
    if (is_sharded && top.loss_weight == 0 && count > 0 && shape.rank() > 0 &&
        shape[0] % count == 0)
      shape = shape.with(0, shape[0] / count * global);
    if (net.hosts.contains(top.layer))
      key.given[top.top] = {shape, is_sharded ? Placement::Sharded : Placement::Replicated};
    if (net.tops[top.top].is_input) key.inputs[top.name] = {.field = {shape}};
  }
  return key;
}

// Checks all that a pass leaves behind: its loss, its outputs and the rows that it writes.
void refuse_mixed_results(const NetInfo& net, const ForwardGraph* resized) {
  const ForwardGraph& graph = net.forward();
  const SampleTrace trace(net, resized);
  std::vector results{trace.of(graph.loss)};
  for (const Blob& output : graph.outputs) results.push_back(trace.of(output.value));
  for (const Sink& sink : graph.sinks) {
    for (const int top : net.bottoms_of[sink.layer])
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

// The rows' padding and the number of passes depend on the ranks, so neither may reach a loss.
void require_mean_over_scored_tokens(const NetInfo& net, const Blob& top) {
  const auto is_partial = [&](int bottom) { return net.forward().tops[bottom].is_partial(); };
  const std::vector<int>& bottoms = net.bottoms_of[top.layer];
  const bool combines_means = !bottoms.empty() && std::ranges::all_of(bottoms, is_partial);
  if (top.metric || combines_means || counts_labels(net, top.layer)) return;
  fail(
      "{}: it would count the padding of TokenData's rows. A loss must be a mean over the scored "
      "tokens: give it the labels, ignore_label: -1 and normalization: VALID.",
      net.description.layers[top.layer].place());
}

// Which texts share a row depends on the ranks and the passes, so each token must stand alone, but
// in the layers that know where its text lies. `fields` are the inputs that have the row's tokens.
void refuse_mixed_tokens(const NetInfo& net, const Values& fields, const char* packer) {
  using enum SampleLayout::Kind;
  const ForwardGraph& forward = net.forward();
  const Shape& row = fields[0].shape();
  const SampleLayout by_token{.kind = Separate, .axis = 1, .runs = {1}};
  std::vector layouts(forward.graph.value_count(), SampleLayout::shared());
  for (const Value field : fields) layouts[field.id()] = by_token;
  auto node = forward.graph.nodes.begin();
  for (int layer = 0; layer < net.all_layers().end && row[1] > 1; ++layer) {
    const bool follows_examples = forward.follow_examples.contains(layer);
    for (; node != forward.graph.nodes.end() && node->origin.layer == layer; ++node) {
      if (follows_examples) continue;
      std::vector<SampleLayout> inputs;
      for (const ValueId input : node->inputs) inputs.push_back(layouts[input]);
      for (int i = 0;
           const SampleLayout& own : propagate_samples(forward.graph, *node, inputs, row[1]))
        layouts[node->outputs[i++]] = own;
    }
    for (const int index : net.tops_of[layer]) {
      const Blob& top = forward.tops[index];
      if (follows_examples) {
        // In decoding, the last tokens of the texts are along the first axis.
        layouts[top.value.id()] = top.value.shape()[0] == row[1]
                                      ? SampleLayout::by_rows(top.value.shape(), row[1])
                                      : by_token;
      }
      if (top.is_partial() || top.loss_weight != 0) require_mean_over_scored_tokens(net, top);
      const SampleLayout::Kind kind = layouts[top.value.id()].kind;
      if (kind != Mixed && (kind != Summed || top.is_partial())) continue;
      fail(
          "{}: it combines the tokens of a row, or goes by their places there. {} packs "
          "several examples into a row, so use a layer that treats each token alone.",
          net.description.layers[layer].place(), packer);
    }
  }
}

}  // namespace

void blame_sample_mixing(const NetInfo& net) {
  if (!splits_batch_over_ranks(net) || net.packing()) return;
  if (const auto whole = try_to_connect(twin_of(net, true))) refuse_mixed_results(*whole, nullptr);
}

// A rank's own part may be one sample, which hides all mixing. So the trace takes the whole batch,
// unless the net's sizes only fit the part.
void require_rank_invariance(const NetInfo& net) {
  if (net.packing()) return refuse_mixed_tokens(net, net.forward().packed_row, "TokenData");
  if (!splits_batch_over_ranks(net) || !net.forward().batch) return;
  if (!net.options.sync_batch_norm) {
    NetInfo part = twin_of(net, false);
    connect_layers(part);
    return require_rank_invariance(part);
  }
  if (const auto whole = try_to_connect(twin_of(net, true), whole_batch_key(net))) {
    refuse_mixed_results(*whole, &net.forward());
  } else {
    refuse_mixed_results(net, nullptr);
  }
}

void require_separate_texts(const NetInfo& net) {
  const ForwardGraph& forward = net.forward();
  if (!net.hosts.empty() || !forward.states.empty())
    fail("{}: a net with recurrent or host layers cannot generate text.", net.description.file);
  refuse_mixed_tokens(net, {forward.inputs.begin()->second}, "Generation");
}

void require_independent_rows(const std::function<NetDescription(Index)>& net_for,
                              const std::vector<std::string>& outputs, Index samples,
                              Index own_samples) {
  // A batch of one hides all mixing, so two stand in for it, unless the net takes only one.
  const bool is_alone = samples == 1;
  const auto net = try_to_connect({net_for(is_alone ? 2 : samples)});
  const auto resized = try_to_connect({net_for(is_alone ? 1 : own_samples)});
  if (!net || !resized) return;
  const SampleTrace trace(*net, &resized->forward());
  for (const std::string& name : outputs) {
    const Blob& blob = net->forward().blobs.at(name);
    if (!is_alone) {
      refuse_mixed_rows(net->description, name, trace.of_rows(blob));
    } else if (const Shape& one = resized->forward().blobs.at(name).value.shape();
               blob.value.shape() == one.with(0, 2 * one[0])) {
      refuse_mixed_rows(net->description, name, trace.of(blob.value));
    }
  }
}

}  // namespace lockstep::inline compiler
