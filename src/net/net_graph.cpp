#include "net/net_graph.h"

#include <fmt/ranges.h>

#include "data/audit.h"
#include "graph/ops/collective.h"
#include "net/layer_scope.h"
#include "net/report.h"

namespace lockstep::inline net {
namespace {

constexpr std::array kUnsupportedTypes{"Filter"};
constexpr std::array kReadersOfMixedLabels{"SoftmaxWithLoss", "Accuracy", "Silence"};

std::vector<std::string> names_of(const std::map<std::string, Blob>& blobs) {
  std::vector<std::string> names;
  for (const auto& [name, blob] : blobs) names.push_back(name);
  return names;
}

void check_types(const NetDescription& net) {
  std::map<std::string, std::string> problems;  // One for each type.
  for (const LayerDescription& layer : net.layers) {
    const std::string& type = layer.config.type();
    if (find_layer_type(type) != nullptr || problems.contains(type)) continue;
    const bool is_caffes = std::ranges::count(kUnsupportedTypes, type) > 0;
    const std::string remedy = is_caffes ? "" : suggestion(type, layer_type_names());
    problems[type] = fmt::format(
        "{}: {}{}", layer.place(),
        is_caffes ? "this layer type is not supported." : "there is no such layer type.",
        remedy.empty() ? " docs/layers.md lists those that are there." : remedy);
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
class Wiring {
 public:
  Wiring(NetParts& net, const Request& request, NetGraph& result)
      : net_(net), request_(request), result_(result) {}

  void add_layer(int index) {
    const proto::LayerParameter& config = net_.description.layers[index].config;
    const RandomKey key = net_.settings.key.with(config.name()).with(namesakes_[config.name()]++);
    const auto& part = request_.part;
    const bool is_inside = request_.role == PassRole::Counting
                               ? net_.divisors.needs_layer(index)
                               : !part || (index >= part->first && index < part->end);
    if (!is_inside && config.bottom_size() > 0) {
      for (int i = 0; i < config.top_size(); ++i)
        name_top(config, i, {.value = as_given({}), .layer = index});
      return;
    }
    const LayerType& type = *find_layer_type(config.type());
    const int top_count = std::max(config.top_size(), type.is_loss ? 1 : 0);
    check_arity(config.bottom_size(), type.bottoms, "bottom");
    check_arity(top_count, type.tops, "top");
    if (config.loss_weight_size() > 0 && config.loss_weight_size() != top_count) {
      fail("give one loss_weight for each top, or none.");
    }

    result_.graph.origin = {.layer = index, .is_precise = type.is_loss};
    LayerScope layer(net_, request_, result_, index, key, take_bottoms(config), top_count);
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
      const float by_default = type.is_loss && i == 0 ? 1 : 0;
      Blob top = layer.as_blob(tops[i]);
      top.layer = index;
      if (i < config.top_size()) top.value = as_given(top.value, is_inside);
      top.loss_weight = config.loss_weight_size() > 0 ? config.loss_weight(i) : by_default;
      if (top.loss_weight != 0 && is_inside) {
        const Value total = top.is_share ? sum(top.value) : layer.sum_over_ranks(sum(top.value));
        const Value term = top.loss_weight == 1 ? total : top.loss_weight * total;
        result_.loss = result_.loss ? result_.loss + term : term;
      }
      if (i < config.top_size()) name_top(config, i, std::move(top));
    }
  }

  void finish() {
    result_.graph.origin = {};
    if (!result_.loss) result_.loss = result_.graph.scalar(0);
    for (const auto& [name, alias] : unread_) outputs_.emplace(name, result_.blobs.at(name));
    for (auto& [name, blob] : outputs_) {
      blob.name = name;
      result_.outputs.push_back(blob);
    }
  }

 private:
  // What the caller gives for the next top, if anything.
  Value as_given(Value computed, bool passes_gradient = false) {
    const int top = static_cast<int>(result_.tops.size());
    if (!request_.given.contains(top) || result_.given.contains(top)) return computed;
    const Value given = result_.give(top, request_.given.at(top));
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
      if (blob.mix && std::ranges::count(kReadersOfMixedLabels, config.type()) == 0) {
        fail(
            "\"{}\" has the labels of mixed images, which only {} can read. Remove mixup_alpha and "
            "cutmix_alpha.",
            name, fmt::join(kReadersOfMixedLabels, ", "));
      }
      if (const auto top = unread_.extract(name); top && blob.loss_weight != 0) {
        outputs_.emplace(top.mapped(), blob);
      }
      const Value value = blob.is_share ? all_reduce(blob.value) : blob.value;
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
    result_.blobs[name] = result_.tops.emplace_back(std::move(top));
    // Caffe still reports a loss that a later layer reads, as the top of the Split that it inserts.
    unread_[name] = fmt::format("{}_{}_{}_split_0", name, config.name(), i);
  }

  NetParts& net_;
  const Request& request_;
  NetGraph& result_;
  std::map<std::string, int> namesakes_;
  std::map<std::string, std::string> unread_;
  std::map<std::string, Blob> outputs_;
};

}  // namespace

NetGraph::NetGraph(NetParts& net, const Request& request)
    : graph(net.ranks),
      faults{graph.declare({.shape = {}, .storage = Storage::External}),
             graph.declare({.shape = {2}, .storage = Storage::External})} {
  const std::vector<LayerDescription>& layers = net.description.layers;
  if (layers.empty())
    fail("{}: the net has no layers. Check their include rules.", net.description.file);
  check_types(net.description);
  Wiring wiring(net, request, *this);
  for (int i = 0; i < std::ssize(layers); ++i) at(layers[i].place(), [&] { wiring.add_layer(i); });
  wiring.finish();
  for (const auto& [name, shape] : request.input_shapes) {
    if (!inputs.contains(name))
      fail("{}: the net has no input \"{}\".", net.description.file, name);
  }
}

Value NetGraph::give(int top, const GivenTop& form) {
  return given[top] = graph.declare(
             {.shape = form.shape, .storage = Storage::Persistent, .per_rank = form.per_rank});
}

Value NetGraph::blob(const std::string& name) const {
  const auto found = blobs.find(name);
  if (found == blobs.end())
    fail("the net has no blob \"{}\".{}", name, suggestion(name, names_of(blobs)));
  return found->second.value;
}

std::string NetGraph::fault_text(const NetDescription& net, std::span<const float> detail) const {
  const LabelSite& site = label_sites[static_cast<std::size_t>(detail[0]) - 1];
  return net.layers[site.layer].place() + ": " + bad_label_text(detail[1], site.limit);
}

Index report_size(const NetGraph& net) {
  Index size = report::kOutputs;
  for (const Blob& output : net.outputs) size += output.is_share ? output.value.shape().count() : 0;
  return size;
}

}  // namespace lockstep::inline net
