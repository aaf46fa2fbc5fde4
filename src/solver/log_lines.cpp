#include "solver/log_lines.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <cmath>

#include "graph/ops/batch_norm.h"
#include "net/class_names.h"
#include "solver/schedule.h"

namespace lockstep::inline solver {
namespace {

void log_local_outputs(const Net& net) {
  const Graph& graph = net.info().forward().graph;
  for (const Blob& output : net.info().forward().outputs) {
    LOG_IF(INFO, graph.ranks() > 1 && info(output.value).placement == Placement::Sharded)
        << fmt::format("The output \"{}\" is shown for the samples of rank 0", output.name);
  }
}

std::string batch_norm_summary(const Graph& graph) {
  int synchronized = 0;
  int local = 0;
  int frozen = 0;
  for (const Node& node : graph.nodes) {
    const auto* norm = node.as<NormalizeOp>();
    if (norm == nullptr) continue;
    ++(!norm->form().from_batch ? frozen : norm->form().synchronized ? synchronized : local);
  }
  return fmt::format("{} synchronised, {} per rank, {} frozen", synchronized, local, frozen);
}

double mean_magnitude(const Tensor& tensor) {
  double total = 0;
  for (const float value : tensor.values) total += std::abs(value);
  return total / static_cast<double>(tensor.values.size());
}

// A metric's second top has a number for each class, if its labels are those of a data layer.
bool is_per_class(const Net& net, const Output& output) {
  const auto with_second_top = [&](const std::string& name, LayerRole role) {
    return std::ranges::find_if(net.description().layers, [&](const LayerDescription& layer) {
      return layer.config.top_size() > 1 && layer.config.top(1) == name &&
             traits_of(layer.config).role == role;
    });
  };
  const auto none = net.description().layers.end();
  const auto metric = with_second_top(output.name, LayerRole::Metric);
  return metric != none && with_second_top(metric->config.bottom(1), LayerRole::Data) != none;
}

std::string parameter_summary(const ParameterTable& table) {
  Index all = 0;
  Index trained = 0;
  for (const ParameterInfo& parameter : table.all()) {
    if (parameter.request.role == ParameterRole::Statistic) continue;
    all += parameter.request.shape.count();
    trained +=
        parameter.trainable && parameter.spec.lr_mult() != 0 ? parameter.request.shape.count() : 0;
  }
  return fmt::format("{} of {}", trained, all);
}

}  // namespace

std::vector<std::string> output_texts(const Net& net, const std::vector<Output>& outputs) {
  std::vector<std::string> texts;
  for (const Output& output : outputs) {
    const ClassNames classes = is_per_class(net, output) ? class_names(net) : ClassNames();
    const float weight = output.loss_weight;
    for (std::size_t i = 0; i < output.value.values.size(); ++i) {
      const float value = output.value.values[i];
      std::string& text = texts.emplace_back(fmt::format("{} = {:g}", output.name, value));
      if (weight != 0) text += fmt::format(" (* {:g} = {:g} loss)", weight, weight * value);
      if (i < classes.size()) text += fmt::format(" ({})", classes[i]);
    }
  }
  return texts;
}

void log_outputs(std::string_view phase, const Net& net, const std::vector<Output>& outputs) {
  for (int number = 0; const std::string& text : output_texts(net, outputs))
    LOG(INFO) << fmt::format("    {} net output #{}: {}", phase, number++, text);
}

void log_debug_info(const Net& net, const CompiledNet& program) {
  const std::vector<Blob>& all = net.info().forward().tops;
  const ParameterStore& parameters = net.parameters();
  std::vector<std::string> forward;
  std::vector<std::string> backward;
  for (int layer = 0; layer < std::ssize(net.description().layers); ++layer) {
    const auto line = [&](const char* pass, const std::string& what, const Tensor& values) {
      return fmt::format("    [{}] Layer {}, {}: {:g}", pass,
                         net.description().layers[layer].config.name(), what,
                         mean_magnitude(values));
    };
    for (const int top : net.info().tops_of[layer]) {
      forward.push_back(line("Forward", fmt::format("top blob {} data", all[top].name),
                             program.top(top).download(net.executor())));
    }
    for (int i = 0; const ParameterUse& use : parameters.of_layer(layer)) {
      forward.push_back(
          line("Forward", fmt::format("param blob {} data", i), parameters.read(use)));
      backward.push_back(line("Backward", fmt::format("param blob {} diff", i++),
                              parameters.read(use, parameters.gradients())));
    }
    for (const int bottom : net.info().bottoms_of[layer]) {
      backward.push_back(line("Backward", fmt::format("bottom blob {} diff", all[bottom].name),
                              program.gradient(bottom).download(net.executor())));
    }
  }
  forward.insert(forward.end(), backward.rbegin(), backward.rend());
  for (const std::string& line : forward) LOG(INFO) << line;
}

void log_loaded_layers(const std::string& path, const LoadedLayers& layers) {
  LOG(INFO) << fmt::format("Loaded {} from {}", counted(std::ssize(layers.loaded), "layer"), path);
  LOG_IF(INFO, !layers.missing.empty())
      << fmt::format("    Not in the file: {}", fmt::join(layers.missing, ", "));
  LOG_IF(INFO, !layers.unused.empty())
      << fmt::format("    In the file, but unused: {}", fmt::join(layers.unused, ", "));
}

void log_training_setup(const Net& net, int ranks, int iter_size, int max_iter) {
  const Index batch = net.info().global_batch();
  const std::string each = batch % ranks == 0
                               ? fmt::format("{}", batch / ranks)
                               : fmt::format("{} or {}", batch / ranks, batch / ranks + 1);
  LOG(INFO) << fmt::format("Effective batch: {} ({} a rank x {} x iter_size {})", batch * iter_size,
                           each, counted(ranks, "rank"), iter_size);
  if (const auto samples = net.info().epoch_size()) {
    const double epochs =
        static_cast<double>(batch * iter_size) * max_iter / static_cast<double>(*samples);
    LOG(INFO) << fmt::format("max_iter {} is {:.2f} epochs of {}", max_iter, epochs,
                             counted(*samples, "sample"));
  }
  log_local_outputs(net);
  LOG(INFO) << "Trained parameters: " << parameter_summary(net.info().parameters);
  LOG(INFO) << "Batch norms: " << batch_norm_summary(net.info().forward().graph);
}

void log_classes(const Net& net) {
  constexpr std::size_t kFew = 20;
  const ClassNames names = class_names(net);
  // A listing of the folder tells the rest, unless labels that go by name have changed the order.
  const std::size_t shown =
      std::ranges::is_sorted(names) ? std::min(kFew, names.size()) : names.size();
  LOG_IF(INFO, !names.empty()) << fmt::format("The {} classes, from label 0: {}{}", names.size(),
                                              fmt::join(std::span(names).first(shown), ", "),
                                              shown < names.size() ? ", ..." : "");
}

void log_likely_mistakes(const SolverConfig& config, const Net& net) {
  const auto warn_if = [&](bool holds, const char* field, const char* message) {
    LOG_IF(WARNING, holds) << config.place(field) << ": " << message;
  };
  warn_if(!config->has_base_lr(), "base_lr", "there is no base_lr, so nothing is learned.");
  for (const std::string& line : Schedule(config).likely_mistakes()) LOG(WARNING) << line;
  warn_if(config->test_interval() == 0 && !config->test_after_train() &&
              config->test_iter_size() + config->test_net_size() > 0,
          "test_iter", "there is no test_interval, so nothing is tested.");
  warn_if(config->snapshot_keep() > 0 && config->test_interval() > 0 &&
              (config->snapshot() == 0 || (config->snapshot() % config->test_interval() != 0 &&
                                           config->test_interval() % config->snapshot() != 0)),
          "snapshot_keep",
          "only a tested snapshot can be spared as the best. Set snapshot to test_interval.");
  LOG_IF(WARNING,
         net.info().forward().graph[net.info().forward().loss.id()].storage != Storage::Transient)
      << net.description().file << ": the net has no loss, so nothing is learned.";
}

void log_resumption(const std::string& path, const proto::SolverState& state, int ranks,
                    Index batch) {
  LOG(INFO) << fmt::format("Resuming from {} at iteration {}, sample {}", path, state.iter(),
                           state.position());
  LOG_IF(INFO, state.has_ranks() && state.ranks() != ranks) << fmt::format(
      "The snapshot was written by {}, and this job has {}", counted(state.ranks(), "rank"), ranks);
  LOG_IF(WARNING, state.has_batch() && state.batch() != batch) << fmt::format(
      "The effective batch was {} and is now {}, so the run goes on differently. global_batch_size "
      "keeps it on any number of ranks.",
      state.batch(), batch);
}

void log_test_coverage(std::string_view test, const Net& net, std::optional<int> iterations,
                       std::string_view remedy) {
  const NetInfo& info = net.info();
  for (const auto& [layer, open] : info.datasets) {
    const Index size = open.dataset->size();
    if (size == 0 || open.paired.front() != layer) continue;
    const Index read = iterations ? *iterations * open.plan.cursor.batch : size;
    const std::string where = open.paired.size() == info.datasets.size()
                                  ? ""
                                  : " in " + info.description.layers[layer].place();
    if (read == size) {
      LOG(INFO) << fmt::format("{} reads each of its {} once{}", test, counted(read, "sample"),
                               where);
      continue;
    }
    const double rounds = static_cast<double>(read) / static_cast<double>(size);
    const std::string effect =
        read < size ? fmt::format("scores only part of the set ({:.3g}%)", 100 * rounds)
                    : fmt::format("goes round the set more than once ({:.4g} times)", rounds);
    LOG(WARNING) << fmt::format("{} reads {} of a set of {}{}, so it {}. {}", test,
                                counted(read, "sample"), size, where, effect, remedy);
  }
}

void log_test_setup(int number, const Net& net, std::optional<int> iterations) {
  log_local_outputs(net);
  log_test_coverage(fmt::format("Test net #{}", number), net, iterations,
                    "Leave test_iter out to read each once.");
}

}  // namespace lockstep::inline solver
