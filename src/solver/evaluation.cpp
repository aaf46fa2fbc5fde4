#include "solver/evaluation.h"

#include <cmath>
#include <numeric>

namespace lockstep::inline solver {
namespace {

// A weighted mean of each element. A short batch may bring fewer elements.
class RunningMean {
 public:
  // Without `divisors`, the samples are the weight.
  void add(std::span<const float> values, Index samples, std::span<const float> divisors = {}) {
    if (values.size() > sums_.size()) sums_.resize(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double weight = divisors.empty() ? static_cast<double>(samples) : divisors[i];
      if (weight == 0 && divisors.empty()) continue;  // A mean of nothing may be NaN.
      // A loss is divided by 1 in place of 0, and need not be 0 then.
      sums_[i].total += (weight != 0 ? weight : 1) * values[i];
      sums_[i].weight += weight;
    }
  }

  // Returns the means of the first `count` elements.
  std::vector<float> means(std::size_t count) const {
    std::vector<float> result(count);
    for (std::size_t i = 0; i < std::min(count, sums_.size()); ++i) {
      if (sums_[i].weight > 0) result[i] = static_cast<float>(sums_[i].total / sums_[i].weight);
    }
    return result;
  }

 private:
  struct WeightedSum {
    double total = 0;
    double weight = 0;
  };

  std::vector<WeightedSum> sums_;
};

// What an output that is a mean adds to the net's loss.
double loss_from_mean(const Output& output) {
  if (output.divisors.empty() || output.loss_weight == 0) return 0;
  const std::vector<float>& values = output.value.values;
  return output.loss_weight * std::reduce(values.begin(), values.end(), 0.0);
}

// The outputs and the loss of a test, over the batches that it has had so far.
class TestTotals {
 public:
  explicit TestTotals(const ForwardGraph& forward)
      : blobs_(forward.outputs), means_(blobs_.size()) {}

  void add(const std::vector<Output>& outputs, double loss, const BatchPart& batch) {
    if (first_.empty()) first_ = outputs;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const bool is_own = info(blobs_[i].value).placement == Placement::Sharded;
      if (blobs_[i].metric) {
        means_[i].add(outputs[i].counts, 1);  // Their mean has the ratios that their sum has.
      } else {
        means_[i].add(outputs[i].value.values, is_own ? batch.count : batch.global,
                      outputs[i].divisors);
      }
      loss -= loss_from_mean(outputs[i]);
    }
    other_losses_.add(std::array{static_cast<float>(loss)}, batch.global);
  }

  Evaluation result() const {
    std::vector<Output> outputs = first_;
    double loss = other_losses_.means(1)[0];
    for (std::size_t i = 0; Output & output : outputs) {
      if (const auto& metric = blobs_[i].metric) {
        const std::size_t size = output.counts.size();
        output.value = metric->compute({{static_cast<Index>(size)}, means_[i].means(size)});
      } else {
        output.value.values = means_[i].means(output.value.values.size());
      }
      loss += loss_from_mean(output);
      ++i;
    }
    return {std::move(outputs), static_cast<float>(loss)};
  }

 private:
  const std::vector<Blob>& blobs_;
  std::vector<Output> first_;  // Gives the names and shapes.
  std::vector<RunningMean> means_;
  RunningMean other_losses_;  // The part of the loss that no output with a divisor holds.
};

// If the caller or a Python layer has brought the batch, each rank knows only the size of its part.
BatchPart samples_of_pass(const Net& net, const CompiledNet& program) {
  BatchPart batch = program.forward().batch.value_or(BatchPart());
  if (net.info().epoch_size()) return batch;
  const std::vector<Index> counts = all_gather(net.world(), batch.count);
  batch.global = std::reduce(counts.begin(), counts.end());
  return batch;
}

}  // namespace

Evaluation evaluate(NetRunner& runner, std::optional<int> batches, const BatchObserver& observer) {
  const Net& net = runner.net();
  const BatchCursor& cursor = runner.cursor();
  if (!batches && cursor.position % cursor.epoch != 0)
    runner.loader().seek(round_up(cursor.position, cursor.epoch));
  const Index count = batches ? *batches : divide_up(cursor.epoch, cursor.batch);

  TestTotals totals(net.info().forward());
  for (int batch = 0; batch < count; ++batch) {
    std::vector<Output> outputs;
    TestTotals of_passes(net.info().forward());
    do {
      const PassResult result = runner.run();
      outputs = result.outputs();
      const BatchPart samples = samples_of_pass(net, *result.program);
      totals.add(outputs, result.metrics.loss(), samples);
      if (cursor.packing) of_passes.add(outputs, result.metrics.loss(), samples);
    } while (cursor.pass > 0);
    if (cursor.packing) outputs = of_passes.result().outputs;
    if (observer && !observer(batch, outputs)) break;
  }
  runner.loader().report_skipped();
  Evaluation result = totals.result();
  if (cursor.packing) result.outputs.push_back({"perplexity", Tensor({}, std::exp(result.loss))});
  return result;
}

float score_of(const Evaluation& result, const Net& net) {
  for (const LayerDescription& layer : net.description().layers) {
    if (traits_of(layer.config).role != LayerRole::Metric) continue;
    const auto output = std::ranges::find(result.outputs, layer.config.top(0), &Output::name);
    if (output != result.outputs.end()) return output->value.values[0];
  }
  return -result.loss;
}

}  // namespace lockstep::inline solver
