#include "inference/batch/production.h"

#include "core/error.h"

namespace lockstep::batch {
namespace {

// So many inputs, spread over the job, are read again before it is resumed.
constexpr Index kCheckedInputs = 256;

struct Task {
  Index part;
  Index first;
  Index end;
  Rows rows;
  std::atomic<bool> is_done = false;
};

struct ReadInput {
  Index index;
  Facts facts;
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

// Otherwise all inputs that are left on a lost disk would be listed as bad ones, and the job done.
void require_still_readable(const Inputs& inputs, Index index) {
  try {
    inputs.checksum(index);
  } catch (const Error& error) {
    fail(
        "{} could be read before, but no longer: {} Check the inputs' disk. The finished parts "
        "stay, and the same command does the rest.",
        inputs.place(index), error.what());
  }
}

// Adds the samples of those that can be read, and the failures of the others.
std::vector<ReadInput> read_inputs(Production& production, Index first, Index end,
                                   std::vector<Sample>& samples, Rows& rows) {
  const Inputs& inputs = production.inputs;
  const Fields& fields = production.form.fields;
  std::vector<ReadInput> read;
  for (Index index = first; index < end; ++index) {
    const std::string place = inputs.place(index);
    const Wait wait(Awaited::Sample, place);
    Facts facts = inputs.facts(index);
    try {
      std::vector<Sample> views = inputs.read(index, facts);
      for (const Sample& view : views) {
        if (view.fields == fields) continue;
        fail("it is {}, unlike the first input, which is {}. Give --resize and --crop_size.",
             view.fields[0].shape, fields[0].shape);
      }
      if (index % divide_up(inputs.size(), kCheckedInputs) == 0)
        rows.checksums[index] = inputs.checksum(index);
      std::ranges::move(views, std::back_inserter(samples));
      read.push_back({index, std::move(facts)});
      production.last_readable = index;
    } catch (const Error& error) {
      require_still_readable(inputs, production.last_readable);
      RowFormat::add_failure(rows, index, facts, error.what());
    }
  }
  return read;
}

}  // namespace

Rows Production::rows_of(Index first, Index end, Index ticket, const std::stop_token& stop) {
  Rows rows;
  std::vector<Sample> samples;
  const std::vector<ReadInput> read = read_inputs(*this, first, end, samples, rows);

  std::vector<Means> means;
  for (const Column& column : format.columns())
    means.emplace_back(std::ssize(read), inputs.views(), column.shape.count());
  const std::string place =
      inputs.place(first) + (end - first > 1 ? " to " + inputs.place(end - 1) : "");
  for (Index start = 0; start < std::ssize(samples); start += form.samples) {
    const Index count = std::min(form.samples, std::ssize(samples) - start);
    const Tensors blobs = at(
        place, [&] { return runner.run(std::span(samples).subspan(start, count), ticket, stop); });
    for (std::size_t i = 0; i < means.size(); ++i)
      means[i].add(blobs.at(format.columns()[i].blob), count);
  }

  for (Index i = 0; i < std::ssize(read); ++i) {
    std::vector<std::span<const float>> values;
    for (const Means& column : means) values.push_back(column.of(i));
    at(inputs.place(read[i].index),
       [&] { format.add_row(rows, read[i].index, read[i].facts, values); });
  }
  return rows;
}

void Production::run(const OutputFolder& folder, Dealer& dealer, int threads) {
  std::deque<Task> tasks;
  Crew crew(threads);
  Index tickets = 0;
  std::optional<Index> part = 0;  // That of the newest task, until there are no more.
  Index next = 0;
  Index end = 0;
  const auto add_tasks = [&] {
    while (part && std::ssize(tasks) < 2 * threads) {
      if (next == end) {
        // Another rank may be free before this one.
        if (std::ssize(tasks) > threads) return;
        part = dealer.take();
        if (!part) return;
        std::tie(next, end) = folder.range(*part);
      }
      Task& task = tasks.emplace_back(*part, next, std::min(next + inputs_of_task, end));
      next = task.end;
      crew.add([this, &task, ticket = tickets++](const std::stop_token& stop) {
        task.rows = rows_of(task.first, task.end, ticket, stop);
        task.is_done = true;
      });
    }
  };

  std::optional<OutputFolder::PartWriter> writer;
  for (add_tasks(); !tasks.empty(); add_tasks()) {
    const Task& task = tasks.front();
    crew.wait_until([&] { return task.is_done.load(); });
    if (!writer) writer.emplace(folder, task.part);
    writer->append(task.rows);
    if (task.end == folder.range(task.part).second) {
      writer->publish();
      writer.reset();
    }
    dealer.advance(task.end - task.first);
    tasks.pop_front();
  }
}

}  // namespace lockstep::batch
