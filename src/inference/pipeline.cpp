#include "lockstep/pipeline.h"

#include <deque>

#include "compiler/deploy_net.h"
#include "core/error.h"
#include "core/parallel.h"
#include "core/thread_pool.h"
#include "inference/loaded_model.h"

namespace lockstep {
namespace {

struct MicroBatch {
  Tensors blobs;
  // A batch that has failed still passes the later stages, so that results keep their order.
  std::exception_ptr failure;
  std::promise<Tensors> result;
};

// Runs one stage on a thread of its own, and passes each micro-batch on to the next stage.
class StageWorker {
 public:
  // `next` is null for the last stage.
  StageWorker(const Model& model, std::size_t number, StageWorker* next)
      : session_(model), name_(fmt::format("stage {}", number)), next_(next) {}
  StageWorker(const StageWorker&) = delete;
  StageWorker& operator=(const StageWorker&) = delete;
  ~StageWorker() { thread_.wait_until_idle(); }

  // Blocks while the stage's queue is full.
  void submit(const std::shared_ptr<MicroBatch>& batch) {
    thread_.submit([this, batch](const std::stop_token& /*stop*/) { run(batch); });
  }

 private:
  static constexpr std::size_t kMaxQueued = 2;

  void run(const std::shared_ptr<MicroBatch>& batch) noexcept {
    try {
      if (!batch->failure) batch->blobs = at(name_, [&] { return session_.run(batch->blobs); });
    } catch (...) {
      batch->failure = std::current_exception();
    }
    if (next_ != nullptr) {
      next_->submit(batch);
    } else if (batch->failure) {
      batch->result.set_exception(batch->failure);
    } else {
      batch->result.set_value(std::move(batch->blobs));
    }
  }

  Session session_;
  std::string name_;
  StageWorker* next_;
  ThreadPool thread_{1, kMaxQueued};
};

std::vector<Model> load_stages(const std::string& net_file, const std::string& weights_file,
                               const PipelineOptions& options) {
  if (options.devices.empty()) fail("a pipeline needs a device for each stage.");
  const int on_host =
      static_cast<int>(std::ranges::count(options.devices, on_cpu().gpu, &DeviceChoice::gpu));
  std::vector<Context> contexts;
  Index least_bytes = std::numeric_limits<Index>::max();
  for (DeviceChoice choice : options.devices) {
    if (!choice.gpu && choice.threads == 0) choice.threads = std::max(usable_cores() / on_host, 1);
    const Index sharers = std::ranges::count(options.devices, choice.gpu, &DeviceChoice::gpu);
    least_bytes =
        std::min(least_bytes, contexts.emplace_back(choice).device->free_bytes() / sharers);
  }
  const InferencePlan plan = plan_inference(read_test_net(net_file), options.outputs);
  WeightReader weights(plan.original, weights_file);
  std::vector<Model> models;
  for (const Stage& stage : choose_stages(plan, static_cast<int>(contexts.size()), options.cuts,
                                          weights_within(least_bytes, options.precision)))
    models.push_back(
        load_model(plan, stage, weights, std::move(contexts[models.size()]), options.precision));
  return models;
}

Index samples_of(const Tensors& inputs) {
  if (inputs.empty()) fail("there are no inputs to cut into micro-batches.");
  const Shape& first = inputs.begin()->second.shape;
  for (const auto& [name, tensor] : inputs) {
    if (tensor.shape.rank() == 0 || tensor.shape[0] != first[0] ||
        std::ssize(tensor.values) != tensor.shape.count())
      fail("the input \"{}\" of {} does not have the samples that the others have. Use submit().",
           name, tensor.shape);
  }
  return first[0];
}

Tensors rows_of(const Tensors& all, Index first, Index count) {
  Tensors part;
  for (const auto& [name, tensor] : all) {
    const auto start = tensor.values.begin() + first * tensor.shape.count(1);
    part[name] = {tensor.shape.with(0, count),
                  std::vector(start, start + count * tensor.shape.count(1))};
  }
  return part;
}

void append_rows(Tensors& all, const Tensors& part, Index samples) {
  for (const auto& [name, tensor] : part) {
    const bool has_rows = tensor.shape.rank() > 0 && tensor.shape[0] == samples;
    Tensor& whole =
        all.try_emplace(name, has_rows ? tensor.shape.with(0, 0) : Shape{0}).first->second;
    if (!has_rows || tensor.shape.with(0, 0) != whole.shape.with(0, 0))
      fail(
          "the output \"{}\" of {} has no row for each sample, so micro-batches cannot be joined. "
          "Use submit().",
          name, tensor.shape);
    whole.shape = whole.shape.with(0, whole.shape[0] + tensor.shape[0]);
    whole.values.insert(whole.values.end(), tensor.values.begin(), tensor.values.end());
  }
}

}  // namespace

class Pipeline::State {
 public:
  explicit State(std::vector<Model> stages) : models(std::move(stages)) {
    if (models.empty()) fail("a pipeline needs at least one stage.");
    for (std::size_t number = models.size(); number > 0; --number)
      workers.emplace_front(models[number - 1], number,
                            workers.empty() ? nullptr : &workers.front());
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  // Each stage must outlast the one that feeds it.
  ~State() {
    while (!workers.empty()) workers.pop_front();
  }

  std::vector<Model> models;
  std::deque<StageWorker> workers;
};

Pipeline::Pipeline(const std::string& net_file, const std::string& weights_file,
                   const PipelineOptions& options)
    : Pipeline(load_stages(net_file, weights_file, options)) {}
Pipeline::Pipeline(std::vector<Model> stages)
    : state_(std::make_unique<State>(std::move(stages))) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

const std::vector<Model>& Pipeline::stages() const { return state_->models; }

std::future<Tensors> Pipeline::submit(Tensors inputs) {
  const auto batch = std::make_shared<MicroBatch>(MicroBatch{std::move(inputs)});
  std::future<Tensors> result = batch->result.get_future();
  state_->workers.front().submit(batch);
  return result;
}

Tensors Pipeline::run(const Tensors& inputs, Index micro_batch) {
  if (micro_batch < 1) fail("a micro-batch needs at least one sample.");
  const Index samples = samples_of(inputs);
  std::vector<std::future<Tensors>> results;
  for (Index first = 0; first < samples || results.empty(); first += micro_batch)
    results.push_back(submit(rows_of(inputs, first, std::min(micro_batch, samples - first))));
  if (results.size() == 1) return results.front().get();
  Tensors outputs;
  for (Index first = 0; std::future<Tensors> & result : results)
    append_rows(outputs, result.get(),
                std::min(micro_batch, samples - std::exchange(first, first + micro_batch)));
  return outputs;
}

}  // namespace lockstep
