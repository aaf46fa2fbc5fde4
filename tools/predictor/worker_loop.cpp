#include "predictor/worker_loop.h"

#include <deque>

#include "core/error.h"
#include "core/parallel.h"

namespace lockstep::predictor {
namespace {

struct CachedInput {
  Metadata metadata;
  const RowCache::Entry* entry;
};

using CachedInputs = std::map<Index, CachedInput>;

// The inputs [first, end) of a part.
struct Task {
  Index part;
  Index first;
  Index end;
  CachedInputs cached;
  Rows rows;
  std::atomic<bool> is_done = false;
};

// The mean of each input's views, for one blob.
class Means {
 public:
  Means(Index inputs, Index views, Index width)
      : views_(views), width_(width), means_(inputs * width), sums_(views > 1 ? width : 0) {}

  // Where inputs have several views, those arrive in order, input by input.
  void add(const Tensor& rows, const Batch& batch) {
    for (const float* row = rows.values.data(); const Index sample : batch.samples) {
      float* const mean = &means_[sample / views_ * width_];
      if (views_ == 1) std::copy_n(row, width_, mean);
      for (Index k = 0; k < std::ssize(sums_); ++k) {
        sums_[k] = (sample % views_ == 0 ? 0 : sums_[k]) + row[k];
        mean[k] = static_cast<float>(sums_[k] / static_cast<double>(views_));
      }
      row += width_;
    }
  }

  std::span<const float> of(Index input) const {
    return std::span(means_).subspan(input * width_, width_);
  }

 private:
  Index views_;
  Index width_;
  std::vector<float> means_;
  std::vector<double> sums_;
};

CachedInputs find_cached(const WorkerResources& worker, Index first, Index end, int threads) {
  CachedInputs cached;
  if (worker.cache.empty()) return cached;
  std::mutex mutex;
  parallel_for(end - first, threads, [&](Index i) {
    LoadedInput input = worker.reader.identify(first + i);
    if (input.error) return;
    const RowCache::Entry* const entry =
        worker.cache.find(input.fingerprint, worker.format.needs_ranking(input.metadata));
    const std::lock_guard lock(mutex);
    if (entry != nullptr) cached[input.index] = {std::move(input.metadata), entry};
  });
  return cached;
}

// Gives the task a batch of inputs to compute, and the cached ones between them. So a few changes
// that are spread over a part do not each cost a whole batch.
void extend_task(const WorkerResources& worker, Task& task, Index part_end, CachedInputs& cached) {
  constexpr Index kMostCopiedBytes = 16 << 20;
  Index row_bytes = 0;
  for (const Column& column : worker.format.columns()) row_bytes += worker.format.row_bytes(column);
  const Index most_inputs = worker.inputs_per_task + kMostCopiedBytes / row_bytes;
  const Index end = std::min(part_end, task.first + most_inputs);
  for (Index computed = 0; task.end < end && computed < worker.inputs_per_task; ++task.end) {
    if (!task.cached.insert(cached.extract(task.end)).inserted) ++computed;
  }
}

// Runs samples through the net.
using Forward = std::function<Tensors(const Batch&, std::span<const Sample>)>;

std::vector<Row> rows_of_blobs(const WorkerResources& worker, std::span<LoadedInput* const> inputs,
                               const Forward& forward) {
  InputReader& reader = worker.reader;
  const std::vector<Column>& columns = worker.format.columns();
  std::vector<Sample> samples;
  for (LoadedInput* input : inputs) std::ranges::move(input->samples, std::back_inserter(samples));
  std::vector<Means> means;
  for (const Column& column : columns)
    means.emplace_back(std::ssize(inputs), reader.dataset().views(), column.shape.count());
  const std::string place = reader.place(inputs.front()->index) +
                            (inputs.size() > 1 ? " to " + reader.place(inputs.back()->index) : "");
  for (const Batch& batch : worker.batcher.batches(samples)) {
    const Tensors blobs = at(place, [&] { return forward(batch, samples); });
    for (std::size_t i = 0; i < means.size(); ++i) means[i].add(blobs.at(columns[i].blob), batch);
  }

  std::vector<Row> rows;
  for (const LoadedInput* input : inputs) {
    std::vector<std::span<const float>> values;
    for (const Means& column : means) values.push_back(column.of(std::ssize(rows)));
    rows.push_back(
        at(reader.place(input->index), [&] { return worker.format.make_row(*input, values); }));
  }
  return rows;
}

std::vector<Row> rows_of_masks(const WorkerResources& worker, std::span<LoadedInput* const> inputs,
                               const Forward& forward) {
  const auto scores_of = [&](const Sample& window) {
    const Batch batch{Shape{1}.joined(window.fields[0].shape), {0}};
    return std::move(forward(batch, {&window, 1}).begin()->second);
  };
  std::vector<Row> rows;
  for (const LoadedInput* input : inputs) {
    Mask mask = at(worker.reader.place(input->index),
                   [&] { return worker.segmenter->segment(input->samples[0], scores_of); });
    const std::array values{std::span<const float>(mask.class_shares)};
    rows.emplace_back(worker.format.make_row(*input, values)).mask = std::move(mask.png);
  }
  return rows;
}

Rows rows_of_task(const WorkerResources& worker, const Task& task, Index request_id,
                  const std::stop_token& stop) {
  std::map<Index, LoadedInput> read;
  std::vector<LoadedInput*> good;
  for (Index index = task.first; index < task.end; ++index) {
    if (task.cached.contains(index)) continue;
    LoadedInput& input = read[index] = worker.reader.read(index);
    if (!input.error) good.push_back(&input);
  }
  const Forward forward = [&](const Batch& batch, std::span<const Sample> samples) {
    return worker.runner.run(batch, samples, request_id, stop);
  };
  std::vector<Row> computed;
  if (!good.empty())
    computed = (worker.segmenter != nullptr ? rows_of_masks : rows_of_blobs)(worker, good, forward);

  Rows rows;
  for (Index index = task.first, next = 0; index < task.end; ++index) {
    if (task.cached.contains(index)) {
      const CachedInput& cached = task.cached.at(index);
      worker.format.add_row(rows, index, cached.metadata, worker.cache.read(*cached.entry));
    } else if (const LoadedInput& input = read.at(index); input.error) {
      RowFormat::add_failure(rows, index, input.metadata, *input.error);
    } else {
      worker.format.add_row(rows, index, input.metadata, std::move(computed[next++]));
    }
  }
  return rows;
}

}  // namespace

Index worker_loop(const WorkerResources& worker, const OutputFolder& folder, WorkQueue& queue,
                  int threads) {
  std::deque<Task> tasks;
  ThreadPool pool(threads);
  Index next_request_id = 0;
  std::optional<Index> part = 0;  // The newest task's part. Unset once the queue is empty.
  Index next = 0;
  Index end = 0;
  CachedInputs cached;  // The cached inputs among [next, end).
  const auto add_tasks = [&] {
    while (part && std::ssize(tasks) < 2 * threads) {
      if (next == end) {
        // Leaves the next part in the queue, since another rank may be free sooner.
        if (std::ssize(tasks) > threads) return;
        part = queue.take();
        if (!part) return;
        std::tie(next, end) = folder.range(*part);
        cached = find_cached(worker, next, end, threads);
      }
      Task& task = tasks.emplace_back(*part, next, next);
      extend_task(worker, task, end, cached);
      next = task.end;
      pool.submit([&worker, &task, request_id = next_request_id++](const std::stop_token& stop) {
        task.rows = rows_of_task(worker, task, request_id, stop);
        task.is_done = true;
      });
    }
  };

  Index computed = 0;
  std::optional<PartWriter> writer;
  for (add_tasks(); !tasks.empty(); add_tasks()) {
    const Task& task = tasks.front();
    pool.wait_until([&] { return task.is_done.load(); });
    if (!writer) writer.emplace(folder.files(task.part), folder.drafts());
    writer->append(task.rows);
    if (task.end == folder.range(task.part).second) {
      writer->commit();
      writer.reset();
    }
    computed += task.rows.stats.rows - std::ssize(task.cached);
    queue.advance(task.end - task.first);
    tasks.pop_front();
  }
  return computed;
}

}  // namespace lockstep::predictor
