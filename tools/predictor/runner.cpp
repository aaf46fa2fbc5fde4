#include "predictor/runner.h"

#include <glog/logging.h>

#include <numeric>

#include "core/error.h"
#include "core/thread_pool.h"
#include "inference/loaded_model.h"
#include "predictor/sizing.h"

namespace lockstep::predictor {
namespace {

constexpr int kDismissalTag = 0;

// Both sides know the names and shapes.
std::string joined_values(const Tensors& blobs) {
  std::string bytes;
  for (const auto& [name, blob] : blobs)
    bytes.append(reinterpret_cast<const char*>(blob.values.data()),
                 blob.values.size() * sizeof(float));
  return bytes;
}

ArrayViews views_into(const std::string& bytes, const Shapes& shapes) {
  ArrayViews views;
  const auto* const values = reinterpret_cast<const float*>(bytes.data());
  std::size_t used = 0;
  for (const auto& [name, shape] : shapes) {
    views[name] = {values + used, shape};
    used += shape.count();
  }
  CHECK_EQ(used * sizeof(float), bytes.size());
  return views;
}

}  // namespace

Runner::Runner(ProcessGroup& pipeline, const InferencePlan& net, WeightReader& weights,
               const std::optional<BatchSpec>& batch_spec, const RunnerOptions& options)
    : pipeline_(pipeline) {
  const Context& context = options.context;
  const Index least_memory = std::ranges::min(all_gather(pipeline, context.memory_bytes));
  const std::vector<Stage> stages = choose_stages(net, pipeline.size(), options.cuts,
                                                  weights_within(least_memory, options.precision));
  const Stage& stage = stages[pipeline.rank()];
  inputs_ = stage.inputs;
  results_ = stages.back().outputs;

  const int sessions = session_count(context, net, stage, options.precision, options.tasks);
  const DeviceChoice choice{context.gpu, std::max(context.cpu_threads / sessions, 1)};
  const auto loaded =
      std::make_shared<LoadedModel>(net, stage, weights, Context(choice), options.precision);
  precision_ = loaded->executor.precision();
  const Model model(loaded);
  for (int i = 0; i < sessions; ++i) {
    free_workers_.push_back(&workers_.emplace_back(model));
    if (batch_spec) workers_.back().uploader.emplace(loaded->context.device->reopen(), *batch_spec);
  }

  // Each later stage has a batch on its way, beside those that it runs.
  const std::vector<int> counts = all_gather(pipeline, sessions);
  capacity_ = std::reduce(counts.begin(), counts.end()) + 2 * (pipeline.size() - 1);
  if (pipeline.size() == 1) return;
  for (const std::string& line : pipeline.all_gather(
           fmt::format("Rank {} has {}, in {:.1f} MiB", pipeline.rank(), stage.summary(net),
                       static_cast<double>(model.weight_bytes()) / (1 << 20))))
    LOG(INFO) << line;
}

Tensors Runner::with_worker(const std::function<Tensors(Worker&)>& run) {
  std::unique_lock lock(mutex_);
  worker_freed_.wait(lock, [&] { return !free_workers_.empty(); });
  const auto give_back = [this](Worker* worker) {
    const std::lock_guard again(mutex_);
    free_workers_.push_back(worker);
    worker_freed_.notify_one();
  };
  const std::unique_ptr<Worker, decltype(give_back)> worker(free_workers_.back(), give_back);
  free_workers_.pop_back();
  lock.unlock();
  worker->session.reset_state();  // Or a row would depend on the batch that came before.
  return run(*worker);
}

Tensors Runner::run(std::span<const Sample> samples, Index request_id,
                    const std::stop_token& stop) {
  Tensors blobs = with_worker([&](Worker& worker) {
    if (stop.stop_requested()) fail("the job has stopped.");
    return worker.session.run_views({{inputs_.begin()->first, worker.uploader->upload(samples)}});
  });
  if (pipeline_.size() == 1) return blobs;

  const int tag = 1 + static_cast<int>(request_id % ProcessGroup::kLargestTag);
  pipeline_.send(1, tag, joined_values(std::exchange(blobs, {})), stop);
  const std::string bytes = pipeline_.receive(pipeline_.size() - 1, tag, stop).bytes;
  for (const auto& [name, view] : views_into(bytes, results_))
    blobs[name] = Tensor(view.shape, std::vector(view.data, view.data + view.shape.count()));
  return blobs;
}

void Runner::dismiss_others() {
  for (int rank = 1; rank < pipeline_.size(); ++rank) pipeline_.send(rank, kDismissalTag, "", {});
}

void Runner::serve() {
  const int next = (pipeline_.rank() + 1) % pipeline_.size();
  std::atomic<bool> is_dismissed = false;
  // While all sessions compute, one more thread receives and one sends.
  const int threads = static_cast<int>(workers_.size()) + 2;
  ThreadPool pool(threads);
  for (int i = 0; i < threads; ++i) {
    pool.submit([&](const std::stop_token& stop) {
      while (!is_dismissed) {
        const Message message = pipeline_.receive(ProcessGroup::kAny, ProcessGroup::kAny, stop);
        if (message.tag == kDismissalTag) break;
        const std::string results = joined_values(with_worker([&](Worker& worker) {
          return worker.session.run_views(views_into(message.bytes, inputs_));
        }));
        pipeline_.send(next, message.tag, results, stop);
      }
      is_dismissed = true;
    });
  }
  pool.wait_until([&] { return is_dismissed.load(); });
}

}  // namespace lockstep::predictor
