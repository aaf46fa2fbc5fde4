#include "compiler/stages.h"

#include <numeric>

#include "core/error.h"

namespace lockstep::inline compiler {
namespace {

// What handing an element to the next stage costs each side, in multiply-adds.
constexpr double kCostOfCrossing = 64;

// Calls `visit(place, blobs)` with what exists before each layer and is read from there on, and
// last with the outputs.
void for_each_boundary(const InferencePlan& net, const auto& visit) {
  const std::vector<DeployLayer>& layers = net.layers;
  std::map<std::string, std::size_t> last_readers;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const std::string& name : layers[i].description.config.bottom()) last_readers[name] = i;
  }
  for (const std::string& name : net.outputs) last_readers[name] = layers.size();

  Shapes alive = net.inputs;
  for (std::size_t i = 0; i <= layers.size(); ++i) {
    std::erase_if(alive, [&](const auto& blob) {
      return !last_readers.contains(blob.first) || last_readers[blob.first] < i;
    });
    visit(i, alive);
    if (i == layers.size()) break;
    for (const auto& [name, shape] : layers[i].tops) alive[name] = shape;
  }
}

// `starts` are those of the second and later stages, in order.
std::vector<Stage> stages_from(const InferencePlan& net, std::vector<std::size_t> starts) {
  starts.insert(starts.begin(), 0);
  starts.push_back(net.layers.size());
  std::vector<Stage> stages(starts.size() - 1);
  for_each_boundary(net, [&](std::size_t place, const Shapes& blobs) {
    for (std::size_t i = 0; i < stages.size(); ++i) {
      if (place == starts[i])
        stages[i] = {std::span(net.layers).subspan(place, starts[i + 1] - place), blobs};
      if (place == starts[i + 1]) stages[i].outputs = blobs;
    }
  });
  return stages;
}

std::vector<Stage> cut_at(const InferencePlan& net, const std::vector<std::string>& cuts) {
  std::vector<std::string> names;
  for (const LayerDescription& layer : net.original.description.layers)
    names.push_back(layer.config.name());
  std::vector<std::size_t> starts;
  for (const std::string& cut : cuts) {
    const auto place = std::ranges::find(names, cut) - names.begin();
    if (place == std::ssize(names))
      fail("{} has no layer \"{}\" to cut at.{}", net.original.description.file, cut,
           suggestion(cut, names));
    // One that is folded or not needed stands for the next.
    const std::size_t start =
        std::ranges::lower_bound(net.layers, place, {}, &DeployLayer::original) -
        net.layers.begin();
    if (start <= (starts.empty() ? 0 : starts.back()) || start == net.layers.size())
      fail(
          "a cut at \"{}\" leaves a stage without layers. Name the first layer of each stage but "
          "the first, in the net's order.",
          cut);
    starts.push_back(start);
  }
  return stages_from(net, starts);
}

// The cost of handing on the blobs before each layer, and last the outputs. It is infinite where no
// stage may start.
std::vector<double> crossing_costs(const InferencePlan& net, const BlobNames& inner_blobs) {
  std::vector<double> costs(net.layers.size() + 1);
  for_each_boundary(net, [&](std::size_t place, const Shapes& blobs) {
    for (const auto& [name, shape] : blobs) {
      const bool is_barred = place > 0 && place < net.layers.size() && inner_blobs.contains(name);
      costs[place] += is_barred ? INFINITY : kCostOfCrossing * static_cast<double>(shape.count());
    }
  });
  return costs;
}

// Each layer's memory, in a unit that makes the total equal to that of the work.
std::vector<double> memory_costs(const InferencePlan& net, std::vector<double> bytes) {
  bytes.resize(net.layers.size());
  double work = 0;
  for (const DeployLayer& layer : net.layers) work += layer.cost;
  const double total = std::reduce(bytes.begin(), bytes.end(), 1.0);
  for (double& own : bytes) own *= work / total;
  return bytes;
}

std::vector<Stage> cut_evenly(const InferencePlan& net, int count, Index most_weights,
                              const StageRules& rules) {
  const std::vector<DeployLayer>& layers = net.layers;
  const std::size_t size = layers.size();
  if (count == 1) return {whole_of(net)};
  const std::vector<double> crossing = crossing_costs(net, rules.inner_blobs);
  const Index barred = std::ranges::count(crossing, INFINITY);
  if (count < 1 || count > std::ssize(layers) - barred)
    fail("{} has only {} to run, too few for {}.", net.original.description.file,
         counted(std::ssize(layers) - barred, barred > 0 ? "separate part" : "layer"),
         counted(count, "stage"));
  const std::vector<double> memory_of = memory_costs(net, rules.bytes);

  // best[n][end] is for the layers before `end` in n stages.
  struct Choice {
    double slowest = INFINITY;
    std::size_t last_start = 0;
  };
  std::vector best(count + 1, std::vector<Choice>(size + 1));
  best[0][0].slowest = 0;
  for (int n = 1; n <= count; ++n) {
    for (std::size_t end = 1; end <= size; ++end) {
      double cost = crossing[end];
      double memory = 0;
      Index weights = 0;
      for (std::size_t start = end;
           start-- > 0 && (weights += layers[start].weights) <= most_weights;) {
        cost += layers[start].cost;
        memory += memory_of[start];
        const double slowest =
            std::max({best[n - 1][start].slowest, cost + crossing[start], memory});
        if (slowest < best[n][end].slowest) best[n][end] = {slowest, start};
      }
    }
  }
  if (best[count][size].slowest == INFINITY) {
    fail(
        "the weights of {} do not fit {}, of which each can take {:.0f} million. Use more devices, "
        "or a precision of 16 bits.",
        net.original.description.file, counted(count, "device"),
        static_cast<double>(most_weights) / 1e6);
  }
  std::vector<std::size_t> starts(count - 1);
  for (std::size_t n = count, end = size; n > 1; --n) starts[n - 2] = end = best[n][end].last_start;
  return stages_from(net, starts);
}

}  // namespace

std::string Stage::summary(const InferencePlan& net) const {
  double own = 0, all = 0, weights = 0;
  for (const DeployLayer& layer : net.layers) all += layer.cost;
  for (const DeployLayer& layer : layers)
    own += layer.cost, weights += static_cast<double>(layer.weights);
  if (layers.empty()) return "no layers";
  return fmt::format("layers \"{}\" to \"{}\": {:.0f}% of the work, {:.1f} million weights",
                     layers.front().description.config.name(),
                     layers.back().description.config.name(), 100 * own / std::max(all, 1.0),
                     weights / 1e6);
}

Index total_count(const Shapes& shapes) {
  Index count = 0;
  for (const auto& [name, shape] : shapes) count += shape.count();
  return count;
}

Stage whole_of(const InferencePlan& net) { return stages_from(net, {}).front(); }

NetDescription describe_stage(const InferencePlan& net, const Stage& stage) {
  const NetDescription& whole = net.original.description;
  NetDescription part{
      .file = whole.file, .options = whole.options, .gpu_precision = whole.gpu_precision};
  for (const DeployLayer& layer : stage.layers) part.layers.push_back(layer.description);
  return with_inputs(std::move(part), stage.inputs);
}

Index weights_within(Index bytes, std::optional<Precision> precision) {
  return bytes / 10 * 8 / size_of(storage_of(precision.value_or(Precision::Fp32)));
}

std::vector<Stage> choose_stages(const InferencePlan& net, int count,
                                 const std::vector<std::string>& cuts, Index most_weights,
                                 const StageRules& rules) {
  if (cuts.empty()) return cut_evenly(net, count, most_weights, rules);
  if (std::ssize(cuts) + 1 != count)
    fail("a pipeline of {} needs {}, but has {}. Name the first layer of each stage but the first.",
         counted(count, "stage"), counted(count - 1, "cut"), cuts.size());
  return cut_at(net, cuts);
}

}  // namespace lockstep::inline compiler
