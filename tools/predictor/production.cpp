#include "predictor/production.h"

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

  // Takes the next samples.
  void add(const Tensor& batch, Index samples) {
    for (Index i = 0; i < samples; ++i, ++seen_) {
      const float* const row = &batch.values[i * width_];
      float* const mean = &means_[seen_ / views_ * width_];
      if (views_ == 1) std::copy_n(row, width_, mean);
      for (Index k = 0; k < std::ssize(sums_); ++k) {
        sums_[k] = (seen_ % views_ == 0 ? 0 : sums_[k]) + row[k];
        mean[k] = static_cast<float>(sums_[k] / static_cast<double>(views_));
      }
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
  Index seen_ = 0;
};

CachedInputs find_cached(const Production& production, Index first, Index end, int threads) {
  CachedInputs cached;
  if (production.cache.empty()) return cached;
  std::mutex mutex;
  parallel_for(end - first, threads, [&](Index i) {
    Input input = production.reader.identify(first + i);
    if (input.error) return;
    const RowCache::Entry* const entry =
        production.cache.find(input.fingerprint, production.format.needs_ranking(input.metadata));
    const std::lock_guard lock(mutex);
    if (entry != nullptr) cached[input.index] = {std::move(input.metadata), entry};
  });
  return cached;
}

// Gives the task a batch of inputs to compute, and the cached ones between them. So a few changes
// that are spread over a part do not each cost a whole batch.
void extend_task(const Production& production, Task& task, Index part_end, CachedInputs& cached) {
  constexpr Index kMostCopiedBytes = 16 << 20;
  Index row_bytes = 0;
  for (const Column& column : production.format.columns())
    row_bytes += production.format.row_bytes(column);
  const Index most_inputs = production.inputs_of_task + kMostCopiedBytes / row_bytes;
  const Index end = std::min(part_end, task.first + most_inputs);
  for (Index computed = 0; task.end < end && computed < production.inputs_of_task; ++task.end) {
    if (!task.cached.insert(cached.extract(task.end)).inserted) ++computed;
  }
}

// By column.
std::vector<Means> run_batches(const Production& production, std::span<const Sample> samples,
                               Index ticket, const std::stop_token& stop) {
  const Index views = production.reader.dataset().views();
  const std::vector<Column>& columns = production.format.columns();
  std::vector<Means> means;
  for (const Column& column : columns)
    means.emplace_back(std::ssize(samples) / views, views, column.shape.count());
  for (Index start = 0; start < std::ssize(samples); start += production.form.samples) {
    const Index count = std::min(production.form.samples, std::ssize(samples) - start);
    const Tensors blobs = production.runner.run(samples.subspan(start, count), ticket, stop);
    for (std::size_t i = 0; i < means.size(); ++i) means[i].add(blobs.at(columns[i].blob), count);
  }
  return means;
}

Rows rows_of_task(const Production& production, const Task& task, Index ticket,
                  const std::stop_token& stop) {
  InputReader& reader = production.reader;
  const RowFormat& format = production.format;
  std::map<Index, Input> read;
  std::vector<Sample> samples;
  for (Index index = task.first; index < task.end; ++index) {
    if (task.cached.contains(index)) continue;
    Input& input = read[index] = reader.read(index);
    std::ranges::move(input.samples, std::back_inserter(samples));
  }
  const std::string place = reader.place(task.first) +
                            (task.end - task.first > 1 ? " to " + reader.place(task.end - 1) : "");
  const std::vector<Means> means =
      at(place, [&] { return run_batches(production, samples, ticket, stop); });

  Rows rows;
  for (Index index = task.first, computed = 0; index < task.end; ++index) {
    if (task.cached.contains(index)) {
      const CachedInput& cached = task.cached.at(index);
      format.add_row(rows, index, cached.metadata, production.cache.read(*cached.entry));
    } else if (const Input& input = read.at(index); input.error) {
      RowFormat::add_failure(rows, index, input.metadata, *input.error);
    } else {
      std::vector<std::span<const float>> values;
      for (const Means& column : means) values.push_back(column.of(computed));
      ++computed;
      format.add_row(rows, index, input.metadata,
                     at(reader.place(index), [&] { return format.make_row(input, values); }));
    }
  }
  return rows;
}

}  // namespace

Index Production::run(const OutputFolder& folder, Dealer& dealer, int threads) const {
  std::deque<Task> tasks;
  ThreadPool pool(threads);
  Index tickets = 0;
  std::optional<Index> part = 0;  // That of the newest task, until there are no more.
  Index next = 0;
  Index end = 0;
  CachedInputs cached;  // Of [next, end).
  const auto add_tasks = [&] {
    while (part && std::ssize(tasks) < 2 * threads) {
      if (next == end) {
        // Another rank may be free before this one.
        if (std::ssize(tasks) > threads) return;
        part = dealer.take();
        if (!part) return;
        std::tie(next, end) = folder.range(*part);
        cached = find_cached(*this, next, end, threads);
      }
      Task& task = tasks.emplace_back(*part, next, next);
      extend_task(*this, task, end, cached);
      next = task.end;
      pool.submit([this, &task, ticket = tickets++](const std::stop_token& stop) {
        task.rows = rows_of_task(*this, task, ticket, stop);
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
    computed += task.rows.tally.rows - std::ssize(task.cached);
    dealer.advance(task.end - task.first);
    tasks.pop_front();
  }
  return computed;
}

}  // namespace lockstep::predictor
