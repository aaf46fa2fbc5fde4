#include "predictor/predict.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <numeric>

#include "core/error.h"
#include "distributed/agreement.h"
#include "distributed/memory_share.h"
#include "io/file.h"
#include "layers/traits.h"
#include "predictor/migration.h"
#include "predictor/sizing.h"
#include "predictor/verification.h"
#include "predictor/worker_loop.h"

namespace lockstep::predictor {
namespace {

// Parses --blobs. The columns' shapes are filled in once the net is loaded.
std::vector<Column> named_columns(const std::vector<std::string>& blobs) {
  std::vector<Column> columns;
  for (const std::string& text : blobs) {
    const std::size_t equals = text.rfind('=');
    columns.push_back({text.substr(0, equals), folder_for(text.substr(equals + 1))});
  }
  return columns;
}

// What the ranks of a pipeline learn from the first, which alone opens the inputs.
struct DatasetSizes {
  Index inputs = 0;
  Index views = 0;
  int rank = 0;
  std::array<Index, Shape::kMaxRank> sample{};
};

std::string listed(const DecodeSettings& settings) {
  std::vector<std::string> words;
  for (const auto& [name, value] : settings) words.push_back(fmt::format("{} {}", name, value));
  return fmt::format("{}", fmt::join(words, ", "));
}

// On the CPU, its memory_bytes is this rank's share of what the host's limits leave.
Context make_context(ProcessGroup& world, const JobOptions& options) {
  DeviceRequest request = options.device;
  request.binds_world = options.pipeline;
  Context context(world, request);
  if (context.gpu) return context;
  const MemoryHeadroom share =
      spare_host_memory(world, {.threads = context.cpu_threads + context.loader_threads});
  context.memory_bytes = std::clamp<Index>(share.bytes, 0, context.memory_bytes);
  return context;
}

// The place of the first layer that `phase: TRAIN` makes random, if there is one.
std::optional<std::string> find_random_layer(const Stage& stage) {
  for (const auto& layer : stage.layers) {
    const proto::LayerParameter& config = layer.description.config;
    if (config.has_phase() && config.phase() == proto::TRAIN &&
        traits_of(config).is_random_in_training)
      return layer.description.place();
  }
  return std::nullopt;
}

class Prediction {
 public:
  Prediction(ProcessGroup& world, const JobOptions& options)
      : options_(options),
        pipeline_(options.pipeline ? world : *single_rank_),
        readers_(options.pipeline ? *single_rank_ : world),
        columns_(named_columns(options.blobs)),
        net_(options.model, blob_names()),
        weights_(options.weights.empty() ? 0 : weights_checksum(options.weights)),
        context_(make_context(world, options)) {
    if (columns_.empty()) {
      for (const std::string& blob : net_.outputs()) columns_.push_back({blob, folder_for(blob)});
    }
    check_folders(columns_);
    require_agreement(world, shared_settings());
  }

  void run() {
    if (pipeline_.is_root()) open_inputs();
    load_net();
    if (!pipeline_.is_root()) return runner_->serve();
    InputReader& reader = *reader_;
    const EncodedDataset& dataset = reader.dataset();
    RowOptions rows = options_.rows;
    rows.ignored_label = net_.ignored_label();
    const RowFormat format(columns_, net_.last_output(), rows);
    const Manifest manifest{dataset.size(),
                            reader.names_checksum(),
                            net_.checksum(),
                            weights_,
                            runner_->precision(),
                            reader.fields()[0].shape,
                            dataset.settings(),
                            format,
                            part_size_};
    require_agreement(readers_, {{"the job", manifest.text()}});
    LOG(INFO) << fmt::format("{} of {}, in batches of {}: {}", counted(dataset.size(), "input"),
                             manifest.sample, batch_spec_->samples, listed(manifest.preprocessing));
    OutputFolder folder(options_.output, manifest);
    const Index computed = fill(folder, open(folder, reader), reader, format);
    runner_->dismiss_others();
    if (readers_.is_root()) report(folder, format, computed);
  }

 private:
  std::vector<std::string> blob_names() const {
    std::vector<std::string> names;
    for (const Column& column : columns_) names.push_back(column.blob);
    return names;
  }

  void open_inputs() {
    auto dataset = open_input_dataset(options_.input, net_.input(), context_.loader_threads);
    ClassLabels* const classes = dataset->class_labels();
    if (classes != nullptr && !classes->names().empty()) {
      class_match_ = assign_trained_labels(*classes, options_.weights, options_.rows.labels);
      named_classes_ = std::ssize(classes->names());
    }
    reader_.emplace(std::move(dataset));
  }

  std::vector<ConfigEntry> shared_settings() const {
    return {{options_.model, "the checksum " + checksum_text(net_.checksum())},
            {options_.weights, "the checksum " + checksum_text(weights_)},
            {"the command",
             fmt::format("--pipeline={}\n--cuts={}\n--blobs={}\n--batch_size={}\n--part_size={}\n"
                         "the precision {}",
                         options_.pipeline, fmt::join(options_.cuts, ","),
                         fmt::join(options_.blobs, ","), options_.batch_size.value_or(0),
                         options_.part_size.value_or(0),
                         options_.precision ? static_cast<int>(*options_.precision) : -1)}};
  }

  DatasetSizes dataset_sizes() const {
    DatasetSizes own;
    if (reader_) {
      const Shape& sample = reader_->fields()[0].shape;
      own = {reader_->dataset().size(), reader_->dataset().views(), sample.rank()};
      std::ranges::copy(sample.extents(), own.sample.begin());
    }
    return all_gather(pipeline_, own).front();
  }

  void load_net() {
    const auto [inputs, views, rank, sample_extents] = dataset_sizes();
    const Shape sample(std::vector(sample_extents.begin(), sample_extents.begin() + rank));
    part_size_ = options_.part_size.value_or(usual_part_size(inputs));
    Index samples = 0;
    std::optional<std::string> random_layer;
    try {
      const Shapes rows = row_shapes(net_, sample);
      for (Column& column : columns_) column.shape = rows.at(column.blob);
      const Index usual = std::min(usual_batch(net_, sample, context_.gpu.has_value()),
                                   std::min(inputs, part_size_) * views);
      const Batching batching(options_.batch_size.value_or(usual), views);
      samples = options_.batch_size.value_or(batching.samples);
      inputs_per_task_ = batching.inputs;
      if (reader_) {
        const Transform* const transform = reader_->dataset().transform();
        batch_spec_ = {samples, reader_->fields(),
                       transform ? &transform->normalization() : nullptr};
      }
      const InferencePlan plan = plan_batch(net_, sample, samples);
      WeightReader weights(plan.original, options_.weights);
      random_layer = find_random_layer(whole_of(plan));
      runner_.emplace(pipeline_, plan, weights, batch_spec_,
                      RunnerOptions{context_, options_.precision, options_.cuts,
                                    divide_up(inputs, inputs_per_task_)});
    } catch (const Error& error) {
      const std::optional<Shape>& declared = net_.input().shape;
      if (declared && declared->slice(1, declared->rank()) == sample) throw;
      fail(
          "{} The net was given samples of {}: if it needs others, check --resize, --crop_size "
          "and --gray, or the array's axes.",
          error.what(), sample);
    }
    if (random_layer) {
      fail(
          "{}: its phase: TRAIN makes it draw random numbers, so a row would depend on its input's "
          "place in the job. Remove that phase, or name an earlier blob in --blobs.",
          *random_layer);
    }
    if (options_.batch_size != 1) check_rows_are_independent(net_, sample, samples);
  }

  // Leaves only the parts that match the inputs. On rank 0, returns those that are left to do.
  std::vector<Index> open(OutputFolder& folder, InputReader& reader) {
    if (readers_.is_root() && folder.claim() < kFolderFormat)
      migrate_markers(folder, reader.dataset(), thread_count());
    readers_.barrier();  // The others wait for the folder.
    if (!readers_.is_root()) folder.join();
    const std::set<Index> current = find_current_parts(readers_, folder, reader, thread_count());
    std::vector<Index> left;
    if (readers_.is_root()) {
      left = folder.keep_only(current);
      LOG(INFO) << fmt::format("{} of {} to do, in {}", left.size(),
                               counted(folder.parts(), "part"), options_.output);
    }
    readers_.barrier();  // The others wait for the backup.
    return left;
  }

  // Returns how many rows all ranks computed.
  Index fill(const OutputFolder& folder, const std::vector<Index>& parts, InputReader& reader,
             const RowFormat& format) {
    const RowCache cache(folder.backups().parts(), thread_count());
    WorkQueue queue(readers_, parts, folder.input_count(parts), "inputs");
    const WorkerResources worker{reader, cache, *batch_spec_, inputs_per_task_, *runner_, format};
    const Index own = worker_loop(worker, folder, queue, thread_count());
    queue.finish();
    const std::vector<Index> computed = all_gather(readers_, own);
    return std::reduce(computed.begin(), computed.end());
  }

  // On a GPU, some threads read while others wait for the device.
  int thread_count() const {
    return context_.gpu ? runner_->capacity() + context_.loader_threads
                        : std::max(runner_->capacity(), context_.loader_threads);
  }

  void report(const OutputFolder& folder, const RowFormat& format, Index computed) const {
    const Stats total = folder.finish();
    LOG(INFO) << fmt::format("{} has {} in {}: {} computed, and {} kept", options_.output,
                             counted(total.rows, "row"), counted(folder.parts(), "part"), computed,
                             total.rows - computed);
    LOG_IF(WARNING, total.failed > 0)
        << fmt::format("{} could not be read. {} lists them.", counted(total.failed, "input"),
                       folder.failures().string());
    LOG_IF(WARNING, total.not_finite > 0)
        << fmt::format("NaN or infinity is in {}. Check the inputs, the weights and --precision.",
                       counted(total.not_finite, "row"));
    if (total.labelled == 0) return;
    if (total.labels_out_of_range > 0) {
      LOG(WARNING) << fmt::format(
          "There is no accuracy: \"{}\" has {}, too few for {}. Labels count from 0. If "
          "another blob scores the classes, name it in --blobs.",
          format.scores().blob, counted(format.scores().shape.count(), "value"),
          counted(total.labels_out_of_range, "label"));
      return;
    }
    // A set that has a class for each score is taken to number them as training did.
    if (class_match_ == ClassMatch::None ||
        (class_match_ == ClassMatch::Unknown && named_classes_ != format.scores().shape.count())) {
      LOG(WARNING) << fmt::format(
          "There is no accuracy: the inputs have {}, which the weights do not know. Name the {} "
          "of \"{}\" in --labels.",
          counted(named_classes_, "class name"), counted(format.scores().shape.count(), "score"),
          format.scores().blob);
      return;
    }
    const auto log_accuracy = [&](Index k, Index correct) {
      LOG(INFO) << fmt::format("Top-{} accuracy of \"{}\" = {:.6g} ({} of {})", k,
                               format.scores().blob,
                               static_cast<double>(correct) / static_cast<double>(total.labelled),
                               correct, total.labelled);
    };
    log_accuracy(1, total.top1_correct);
    if (format.accuracy_k() < format.scores().shape.count())
      log_accuracy(format.accuracy_k(), total.topk_correct);
  }

  const JobOptions& options_;
  std::unique_ptr<ProcessGroup> single_rank_ = make_single_rank_group();
  ProcessGroup& pipeline_;  // The ranks that share a net.
  ProcessGroup& readers_;   // The ranks that share the inputs.
  std::vector<Column> columns_;
  ModelFile net_;
  std::uint32_t weights_;
  Context context_;

  std::optional<InputReader> reader_;  // Only the first rank of a pipeline has one.
  ClassMatch class_match_ = ClassMatch::Assigned;
  Index named_classes_ = 0;
  Index part_size_ = 0;
  Index inputs_per_task_ = 0;
  std::optional<BatchSpec> batch_spec_;
  std::optional<Runner> runner_;
};

}  // namespace

void predict(ProcessGroup& world, const JobOptions& options) { Prediction(world, options).run(); }

}  // namespace lockstep::predictor
