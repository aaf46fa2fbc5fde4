#include "solver/log_lines.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include "graph/ops/batch_norm.h"

namespace lockstep {
namespace {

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

}  // namespace

std::string weighted_suffix(float value, float loss_weight) {
  if (loss_weight == 0) return "";
  return fmt::format(" (* {:g} = {:g} loss)", loss_weight, loss_weight * value);
}

void log_outputs(std::string_view phase, const std::vector<Output>& outputs) {
  int number = 0;
  for (const Output& output : outputs) {
    for (const float value : output.value.values) {
      LOG(INFO) << fmt::format("    {} net output #{}: {} = {:g}{}", phase, number++, output.name,
                               value, weighted_suffix(value, output.loss_weight));
    }
  }
}

void log_loaded_layers(const std::string& path, const LoadedLayers& layers) {
  LOG(INFO) << fmt::format("Loaded {} from {}", counted(std::ssize(layers.loaded), "layer"), path);
  LOG_IF(INFO, !layers.missing.empty())
      << fmt::format("    Not in the file: {}", fmt::join(layers.missing, ", "));
  LOG_IF(INFO, !layers.unused.empty())
      << fmt::format("    In the file, but unused: {}", fmt::join(layers.unused, ", "));
}

void log_training_setup(const Net& net, int ranks, int iter_size, int max_iter) {
  const Index batch = net.cursor().batch;
  const std::string each = batch % ranks == 0
                               ? fmt::format("{}", batch / ranks)
                               : fmt::format("{} or {}", batch / ranks, batch / ranks + 1);
  LOG(INFO) << fmt::format("Effective batch: {} ({} a rank x {} x iter_size {})", batch * iter_size,
                           each, counted(ranks, "rank"), iter_size);
  if (const auto samples = net.epoch_size()) {
    const double epochs =
        static_cast<double>(batch * iter_size) * max_iter / static_cast<double>(*samples);
    LOG(INFO) << fmt::format("max_iter {} is {:.2f} epochs of {}", max_iter, epochs,
                             counted(*samples, "sample"));
  }
  LOG(INFO) << "Batch norms: " << batch_norm_summary(net.outline().graph);
}

void log_test_setup(int number, const Net& net, std::optional<int> iterations) {
  const auto samples = net.epoch_size();
  if (!samples) return;
  const Index read = iterations ? *iterations * net.cursor().batch : *samples;
  if (read == *samples) {
    LOG(INFO) << fmt::format("Test net #{} reads each of its {} once", number,
                             counted(read, "sample"));
  } else {
    LOG(WARNING) << fmt::format(
        "Test net #{} reads {} of a set of {}. Leave test_iter out to read each once.", number,
        counted(read, "sample"), *samples);
  }
}

}  // namespace lockstep
