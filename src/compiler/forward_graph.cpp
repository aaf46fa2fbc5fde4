#include "compiler/forward_graph.h"

#include <fmt/ranges.h>

#include "compiler/layer_builder.h"
#include "compiler/net_info.h"
#include "compiler/step_metrics.h"
#include "core/exact_float.h"
#include "data/audit.h"
#include "formats/caffe/unknown_names.h"
#include "graph/ops/collective.h"
#include "graph/ops/store.h"
#include "graph/passes/split_tensors.h"
#include "kernels/sampling.h"

namespace lockstep::inline compiler {
namespace {

std::vector<std::string> names_of(const std::map<std::string, Blob>& blobs) {
  std::vector<std::string> names;
  for (const auto& [name, blob] : blobs) names.push_back(name);
  return names;
}

std::vector<std::string> readers_of_mixed_labels() {
  std::vector<std::string> types = layer_type_names();
  std::erase_if(types, [](const std::string& type) {
    return !find_layer_type(type)->traits.of({}).reads_mixed_labels;
  });
  return types;
}

// Gives every rank the true value of a partial sum.
Value summed_over_ranks(Value partial) {
  // One rank has that already, but the partial value must keep its placement.
  const Value total = partial.graph().ranks() > 1
                          ? all_reduce(partial)
                          : with_gradient(partial, partial, std::identity());
  info(total).placement = Placement::Replicated;
  return total;
}

void check_types(const NetDescription& net) {
  std::map<std::string, std::string> problems;  // One for each type.
  for (const LayerDescription& layer : net.layers) {
    const std::string& type = layer.config.type();
    if (find_layer_type(type) != nullptr || problems.contains(type)) continue;
    problems[type] = fmt::format("{}: {}", layer.place(), unknown_type_text(type));
  }
  std::vector<std::string> lines;
  for (const auto& [type, problem] : problems) lines.push_back(problem);
  if (!lines.empty()) fail("{}", fmt::join(lines, "\n"));
}

void check_arity(int count, Arity arity, const char* noun) {
  if (count >= arity.least && count <= arity.most) return;
  const bool too_few = count < arity.least;
  fail("the layer takes {}{}, but has {}.",
       arity.least == arity.most ? "" : (too_few ? "at least " : "at most "),
       counted(too_few ? arity.least : arity.most, noun), count);
}

// Connects the layers by the names of their bottoms and tops.
class GraphBuilder {
 public:
  explicit GraphBuilder(const BuildContext& build)
      : build_(build), net_(build.net), key_(build.key), result_(build.result) {}

  void add_layer(int index) {
    const proto::LayerParameter& config = net_.description.layers[index].config;
    const RandomKey random = net_.options.key.with(config.name()).with(namesakes_[config.name()]++);
    const bool is_inside = key_.role == PassRole::Counting ? net_.divisors.needs_layer(index)
                                                           : !key_.range || key_.range->has(index);
    if (!is_inside && config.bottom_size() > 0) {
      for (int i = 0; i < config.top_size(); ++i)
        name_top(config, i, {.value = as_given({}), .layer = index});
      return;
    }
    const LayerType& type = *find_layer_type(config.type());
    const bool is_loss = traits_of(config).role == LayerRole::Loss;
    const int top_count = std::max(config.top_size(), is_loss ? 1 : 0);
    check_arity(config.bottom_size(), type.bottoms, "bottom");
    check_arity(top_count, type.tops, "top");
    refuse_foreign_weighting(config);
    if (config.loss_weight_size() > 0 && config.loss_weight_size() != top_count) {
      fail("give one loss_weight for each top, or none.");
    }

    result_.graph.origin = {.layer = index, .is_precise = is_loss};
    LayerBuilder layer(build_, index, random, take_bottoms(config), top_count);
    const Values tops = type.build(layer);
    if (std::ssize(tops) < top_count) {
      fail("with these settings the layer gives {}, not {}.", counted(std::ssize(tops), "top"),
           top_count);
    }
    if (config.param_size() > layer.parameter_count()) {
      fail("there are {} param blocks, but the layer has {}. Remove the rest.", config.param_size(),
           counted(layer.parameter_count(), "blob"));
    }

    for (int i = 0; i < top_count; ++i) {
      if (!tops[i]) fail("its function returns an empty Value for top {}.", i);
      const float by_default = is_loss && i == 0 ? 1 : 0;
      Blob top = layer.as_blob(tops[i]);
      top.layer = index;
      if (i < config.top_size()) top.value = as_given(top.value, is_inside);
      top.loss_weight = config.loss_weight_size() > 0 ? config.loss_weight(i) : by_default;
      if (top.loss_weight != 0 && is_inside) {
        const Value total =
            top.is_partial() ? sum(top.value) : layer.sum_over_ranks(sum(top.value));
        result_.add_to_loss(top.loss_weight == 1 ? total : top.loss_weight * total);
      }
      if (i < config.top_size()) name_top(config, i, std::move(top));
    }
  }

  void finish() {
    result_.graph.origin = {};
    if (result_.step && !net_.options.decoding->logits.empty())
      add_sampler(net_.options.decoding->logits);
    if (!result_.loss) result_.loss = result_.graph.scalar(0);
    for (const auto& [name, alias] : unread_) outputs_.emplace(name, result_.blobs.at(name));
    result_.metrics_floats = StepMetrics::kOutputs;
    for (auto& [name, blob] : outputs_) {
      blob.name = name;
      if (blob.is_partial()) {
        blob.metrics_offset = result_.metrics_floats;
        result_.metrics_floats += blob.value.shape().count();
      }
      result_.outputs.push_back(blob);
    }
  }

 private:
  // The logits are those of each token, or already those of each text's last.
  void add_sampler(const std::string& name) {
    const DecodingRow& row = result_.step->row;
    Value logits = result_.blobs.at(name).value;
    const Shape shape = logits.shape();
    const Shape outer = shape.slice(0, std::max(shape.rank() - 1, 0));
    const bool is_by_token = outer == row.tokens.shape();
    if ((!is_by_token && outer != row.last_tokens.shape()) || shape[-1] > kExactInFloat) {
      fail(
          "{}: \"{}\" must be samples x tokens x vocabulary or, after a SelectToken, samples x "
          "vocabulary. Remove any layer that reshapes the logits.",
          net_.description.file, name);
    }
    if (is_by_token) logits = take(reshape(logits, shape.slice(1, 3)), 0, row.last_tokens);
    unread_.erase(name);
    const Value history = result_.declare_cache(ForwardGraph::kHistory, {key_.step.cache_tokens});
    result_.step->chosen = keep(sample_tokens(logits, history, row));
  }

  // Returns the array that the caller gives for the next top, or else the computed one.
  Value as_given(Value computed, bool passes_gradient = false) {
    const int top = static_cast<int>(result_.tops.size());
    if (!key_.given.contains(top) || result_.given.contains(top)) return computed;
    const Value given = result_.give(top, key_.given.at(top));
    if (!passes_gradient || computed.shape() != given.shape()) return given;
    return with_gradient(given, computed, std::identity());
  }

  Values take_bottoms(const proto::LayerParameter& config) {
    if (config.propagate_down_size() > 0 && config.propagate_down_size() != config.bottom_size()) {
      fail("give one propagate_down for each bottom, or none.");
    }
    Values bottoms;
    for (int i = 0; i < config.bottom_size(); ++i) {
      const std::string& name = config.bottom(i);
      const auto found = result_.blobs.find(name);
      if (found == result_.blobs.end()) {
        const std::string remedy = suggestion(name, names_of(result_.blobs));
        fail("no earlier layer of the {} net has a top \"{}\".{}",
             proto::Phase_Name(net_.description.options.state().phase()), name,
             remedy.empty() ? " Check the name, and the include rules of its layer." : remedy);
      }
      const Blob& blob = found->second;
      if (blob.mix && !traits_of(config).reads_mixed_labels) {
        fail(
            "\"{}\" has the labels of mixed images, which only {} can read. Remove mixup_alpha and "
            "cutmix_alpha.",
            name, fmt::join(readers_of_mixed_labels(), ", "));
      }
      if (const auto top = unread_.extract(name); top && blob.loss_weight != 0) {
        outputs_.emplace(top.mapped(), blob);
      }
      const Value value = blob.is_partial() ? summed_over_ranks(blob.value) : blob.value;
      const bool stops = config.propagate_down_size() > 0 && !config.propagate_down(i);
      bottoms.push_back(stops ? stop_gradient(value) : value);
    }
    return bottoms;
  }

  void name_top(const proto::LayerParameter& config, int i, Blob top) {
    const std::string& name = config.top(i);
    const bool in_place = i < config.bottom_size() && config.bottom(i) == name;
    if (!in_place && result_.blobs.contains(name)) {
      fail("an earlier layer has a top \"{}\" too. Rename one, or give each an include rule.",
           name);
    }
    top.name = name;
    top.top = static_cast<int>(result_.tops.size());
    result_.blobs[name] = result_.tops.emplace_back(std::move(top));
    // Caffe still reports a loss that a later layer reads, as the top of the Split that it inserts.
    unread_[name] = fmt::format("{}_{}_{}_split_0", name, config.name(), i);
  }

  const BuildContext& build_;
  const NetInfo& net_;
  const ProgramKey& key_;
  ForwardGraph& result_;
  std::map<std::string, int> namesakes_;
  std::map<std::string, std::string> unread_;
  std::map<std::string, Blob> outputs_;
};

DecodingStep declare_step(ForwardGraph& graph, StepShape shape) {
  const auto by_token = [&] { return graph.declare_input({{1, shape.tokens}}); };
  return {.row = {.tokens = by_token(),
                  .positions = by_token(),
                  .cache_rows = by_token(),
                  .last_tokens = graph.declare_input({{shape.texts}}),
                  .sampling =
                      graph.declare_input({{shape.texts, sizeof(SamplingRow)}, DataType::Byte})},
          .cache_tokens = shape.cache_tokens};
}

// Cuts the graph down to this rank's slices, which must be the same in all of a net's programs.
void keep_own_slices(const BuildContext& build) {
  const auto& [rank, ranks, whole_blobs] = build.net.options.tensor;
  const std::string& file = build.net.description.file;
  if (!build.net.hosts.empty())
    fail("{}: tensor-parallel ranks cannot share a net with layers that run on the host.", file);
  ForwardGraph& forward = build.result;
  Values whole;
  for (const Blob& output : forward.outputs) whole.push_back(output.value);
  for (const std::string& name : whole_blobs) whole.push_back(forward.blobs.at(name).value);
  const auto slices = at(file, [&] { return split_tensors(forward.graph, whole, rank, ranks); });
  for (int i = 0; i < std::ssize(forward.parameters); ++i) {
    const auto found = slices.find(forward.parameters[i].id());
    const auto slice = found != slices.end() ? std::optional(found->second) : std::nullopt;
    if (build.declared != nullptr) build.declared->parameters.set_slice(i, slice);
    if (build.net.parameters.all()[i].slice != slice)
      fail("{}: the ranks' slices of the weights do not suit inputs of this shape.", file);
  }
}

void build_layers(const BuildContext& build) {
  const NetDescription& net = build.net.description;
  if (build.net.options.decoding) build.result.step = declare_step(build.result, build.key.step);
  GraphBuilder builder(build);
  for (int i = 0; i < std::ssize(net.layers); ++i)
    at(net.layers[i].place(), [&] { builder.add_layer(i); });
  builder.finish();
  for (const auto& [name, form] : build.key.inputs) {
    if (!build.result.inputs.contains(name))
      fail("{}: the net has no input \"{}\".", net.file, name);
  }
  if (build.net.options.tensor.ranks > 1) keep_own_slices(build);
}

}  // namespace

ForwardGraph::ForwardGraph(int ranks)
    : graph(ranks),
      faults{graph.declare({.shape = {}, .storage = Storage::External}),
             graph.declare(
                 {.shape = {StepMetrics::kFaultDetailFloats}, .storage = Storage::External})} {}

Value ForwardGraph::declare_cache(StateKey key, const Shape& shape) {
  return caches[key] = graph.declare(
             {.shape = shape, .storage = Storage::External, .placement = Placement::Sharded});
}

Value ForwardGraph::declare_input(const Field& field) {
  return graph.declare({.shape = field.shape,
                        .type = field.type,
                        .layout = field.layout,
                        .storage = Storage::Persistent,
                        .placement = Placement::Sharded});
}

Value ForwardGraph::give(int top, const GivenTop& form) {
  return given[top] = graph.declare(
             {.shape = form.shape, .storage = Storage::Persistent, .placement = form.placement});
}

const LabelSite* ForwardGraph::label_site_of(std::span<const float> detail) const {
  return detail[0] > 0 ? &label_sites[static_cast<std::size_t>(detail[0]) - 1] : nullptr;
}

std::string ForwardGraph::input_fault_text(std::span<const float> detail) const {
  return fmt::format("the input \"{}\": {}", tops[static_cast<std::size_t>(-detail[0]) - 1].name,
                     inexact_integer_text(std::bit_cast<std::int32_t>(detail[1])));
}

std::unique_ptr<ForwardGraph> build_forward_graph(const NetInfo& net, const ProgramKey& key,
                                                  const Bindings& bindings) {
  auto result = std::make_unique<ForwardGraph>(net.options.ranks);
  build_layers({net, key, bindings, *result});
  return result;
}

std::unique_ptr<ForwardGraph> declare_layers(NetInfo& net, const ProgramKey& key,
                                             const Datasets& opened) {
  if (net.description.layers.empty())
    fail("{}: the net has no layers. Check their include rules.", net.description.file);
  check_types(net.description);
  auto result = std::make_unique<ForwardGraph>(net.options.ranks);
  build_layers({net, key, {}, *result, &net, opened});
  return result;
}

}  // namespace lockstep::inline compiler
