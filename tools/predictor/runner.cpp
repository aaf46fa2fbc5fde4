#include "predictor/runner.h"

#include <glog/logging.h>

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/thread_pool.h"
#include "inference/loaded_model.h"
#include "predictor/sizing.h"

namespace lockstep::predictor {
namespace {

// While all sessions of a stage compute, one more batch arrives and one more leaves.
constexpr int kBatchesInTransit = 2;

// The receiver knows the names and shapes.
std::string joined_values(const Tensors& blobs) {
  std::string bytes;
  for (const auto& [name, blob] : blobs)
    bytes.append(reinterpret_cast<const char*>(blob.values.data()),
                 blob.values.size() * sizeof(float));
  return bytes;
}

}  // namespace

Runner::Runner(ProcessGroup& pipeline, const InferencePlan& net, WeightReader& weights,
               const RunnerOptions& options)
    : pipeline_(pipeline) {
  const Context& context = options.context;
  const Index least_memory = std::ranges::min(all_gather(pipeline, context.memory_bytes));
  const std::vector<Stage> stages = choose_stages(net, pipeline.size(), options.cuts,
                                                  weights_within(least_memory, options.precision));
  const Stage& stage = stages[pipeline.rank()];
  inputs_ = stage.inputs;
  results_ = stages.back().outputs;

  // The ranks of a tensor group must meet in their collectives in one order.
  const int sessions = options.tensor_group != nullptr
                           ? 1
                           : session_count(context, net, stage, options.precision, options.tasks);
  const DeviceChoice choice{context.gpu, std::max(context.cpu_threads / sessions, 1)};
  const auto loaded = std::make_shared<LoadedModel>(
      net, stage, weights, Context(choice), ModelSetup{options.precision, options.tensor_group});
  precision_ = loaded->executor.precision();
  if (options.takes_texts) loaded->cached_programs = Batcher::kMostLengths;
  const Model model(loaded);
  const double mebibytes = static_cast<double>(model.weight_bytes()) / (1 << 20);
  for (int i = 0; i < sessions; ++i) workers_.add(model, options.normalization);

  const std::vector<int> counts = all_gather(pipeline, sessions);
  capacity_ = std::reduce(counts.begin(), counts.end()) + kBatchesInTransit * (pipeline.size() - 1);
  if (options.tensor_group != nullptr) {
    relay_.emplace(*options.tensor_group, options.normalization);
    LOG(INFO) << fmt::format("Each {} share the net's layers, of which rank 0 has {:.1f} MiB",
                             counted(options.tensor_group->size(), "rank"), mebibytes);
  }
  if (pipeline.size() == 1) return;
  link_.emplace(context, stage.inputs, stage.outputs, sessions + kBatchesInTransit);
  for (const std::string& line : pipeline.all_gather(fmt::format(
           "Rank {} has {}, in {:.1f} MiB", pipeline.rank(), stage.summary(net), mebibytes)))
    LOG(INFO) << line;
}

ObjectPool<Runner::Worker>::Lease Runner::acquire_worker() {
  auto worker = workers_.acquire();
  worker->session.reset_state();  // Or a row would depend on the batch that came before.
  return worker;
}

Tensors Runner::run(const Batch& batch, std::span<const Sample> samples, Index request_id,
                    const std::stop_token& stop) {
  const auto gather = [&](Worker& worker) -> ModelInputs {
    if (stop.stop_requested()) fail("the job has stopped.");
    return {{inputs_.begin()->first, worker.batch.fill(batch, samples)}};
  };
  if (!link_) {
    const auto worker = acquire_worker();
    const ModelInputs inputs = gather(*worker);
    if (relay_) relay_->send(inputs.begin()->second, stop);
    return worker->session.run(inputs);
  }

  const int tag = 1 + static_cast<int>(request_id % ProcessGroup::kLargestTag);
  auto in_transit = link_->acquire();
  auto worker = acquire_worker();
  link_->store_outputs(*in_transit, worker->session.run_on_device(gather(*worker)));
  worker.reset();
  link_->send(*in_transit, tag, stop);
  in_transit.reset();

  const std::string bytes = pipeline_.receive(pipeline_.size() - 1, tag, stop).bytes;
  CHECK_EQ(total_count(results_) * sizeof(float), bytes.size());
  Tensors results;
  for (const auto& [name, view] :
       views_into(reinterpret_cast<const float*>(bytes.data()), results_))
    results[name] = Tensor(view.shape, std::vector(view.data, view.data + view.shape.count()));
  return results;
}

void Runner::dismiss_others() {
  if (link_) link_->close();
  if (relay_) relay_->close();
}

void Runner::serve_slices() {
  while (const std::optional<ModelInput> batch = relay_->receive())
    acquire_worker()->session.run_on_device({{inputs_.begin()->first, *batch}});
}

void Runner::serve() {
  if (relay_) return serve_slices();
  std::atomic<bool> is_dismissed = false;
  const int threads = workers_.size() + kBatchesInTransit;
  ThreadPool pool(threads);
  for (int i = 0; i < threads; ++i) {
    pool.submit([&](const std::stop_token& stop) {
      while (!is_dismissed) {
        if (!serve_batch(stop)) is_dismissed = true;
      }
    });
  }
  pool.wait_until([&] { return is_dismissed.load(); });
}

bool Runner::serve_batch(const std::stop_token& stop) {
  const auto batch = link_->acquire();
  const std::optional<int> tag = link_->receive(*batch, stop);
  if (!tag) return false;
  const ModelInputs inputs = model_inputs(link_->inputs_in(*batch));
  auto worker = acquire_worker();
  if (pipeline_.rank() + 1 < pipeline_.size()) {
    link_->store_outputs(*batch, worker->session.run_on_device(inputs));
    worker.reset();
    link_->send(*batch, *tag, stop);
  } else {
    // The results go to the first rank's host, which writes them.
    const std::string results = joined_values(worker->session.run(inputs));
    worker.reset();
    pipeline_.send(0, *tag, results, stop);
  }
  return true;
}

void check_padding_is_masked(Runner& runner, const Shape& batch) {
  constexpr Index kTokens = 2;
  constexpr const char* kRemedy =
      "Texts are padded with -1, which the net must mask: see docs/predictor.md.";
  if (batch[1] <= kTokens) return;
  Sample text;
  text.add({{kTokens}})[1] = 1;
  const auto results = [&](Index length) {
    try {
      return runner.run({batch.with(1, length), {0}}, {&text, 1}, 0, {});
    } catch (const Error& error) {
      fail("{} {}", error.what(), kRemedy);
    }
  };
  const bool has_16_bits =
      runner.precision() == Precision::Bf16 || runner.precision() == Precision::Fp16;
  const float rounding = has_16_bits ? 0.1F : 0.01F;  // As a share of the largest value.
  const Tensors alone = results(kTokens);
  for (const auto& [blob, padded] : results(std::min(2 * kTokens, batch[1]))) {
    const std::vector<float>& values = alone.at(blob).values;
    if (values.size() != padded.values.size()) continue;  // Only texts of one length get rows.
    const float largest =
        std::abs(std::ranges::max(values, {}, [](float x) { return std::abs(x); }));
    const auto differs = [&](float a, float b) { return std::abs(a - b) > rounding * largest; };
    if (!std::ranges::equal(values, padded.values, std::not_fn(differs)))
      fail("\"{}\" changes with a text's padding, so its rows would depend on their batch. {}",
           blob, kRemedy);
  }
}

}  // namespace lockstep::predictor
