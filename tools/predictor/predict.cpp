#include "predictor/predict.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <numeric>

#include "core/error.h"
#include "data/datasets/image_files.h"
#include "distributed/agreement.h"
#include "distributed/parallel_groups.h"
#include "io/file.h"
#include "layers/traits.h"
#include "net/weight_file.h"
#include "predictor/job_steps.h"
#include "predictor/sizing.h"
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
  ShapeVariation variation = ShapeVariation::None;
};

std::string listed(const DecodeSettings& settings) {
  std::vector<std::string> words;
  for (const auto& [name, value] : settings) words.push_back(fmt::format("{} {}", name, value));
  return fmt::format("{}", fmt::join(words, ", "));
}

bool lies_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  const auto way = weakly_canonical(absolute(path)).lexically_relative(canonical(folder));
  return !way.empty() && *way.begin() != "..";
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
        columns_(named_columns(options.blobs)),
        net_(options.model, blob_names()),
        weights_(options.weights.empty() ? 0 : weights_checksum(options.weights)),
        context_(make_job_context(world, options.device, options.pipeline)) {
    if (columns_.empty()) {
      for (const std::string& blob : net_.outputs()) columns_.push_back({blob, folder_for(blob)});
    }
    check_folders(columns_);
    require_agreement(world, shared_settings());
    if (options.tensor_parallel > 1)
      groups_.emplace(context_, ParallelDims{.tensor = options.tensor_parallel});
  }

  void run() {
    if (pipeline_.is_root()) open_inputs();
    load_net();
    if (!feeds_net()) return runner_->serve();
    InputReader& reader = *reader_;
    const EncodedDataset& dataset = reader.dataset();
    RowOptions rows = options_.rows;
    rows.ignored_label = net_.ignored_label();
    if (named_classes_ == 0 && !reads_folder())
      rows.numbered = NumberedClasses(options_.trained_classes);
    if (segmenter_) rows.mask_window = segmenter_->window();
    const RowFormat format(columns_, net_.last_output(), rows);
    const BlobSettings settings{batch_.slice(1, batch_.rank()), dataset.settings(),
                                variation_ != ShapeVariation::None};
    const Manifest manifest{dataset.size(),
                            reader.names_checksum(),
                            net_.checksum(),
                            weights_,
                            runner_->precision(),
                            settings,
                            format,
                            part_size_};
    require_agreement(readers(), {{"the job", manifest.text()}});
    LOG(INFO) << (variation_ == ShapeVariation::Length
                      ? fmt::format("{}, in batches by length", counted(dataset.size(), "text"))
                      : fmt::format("{} of {}, in batches of {}: {}",
                                    counted(dataset.size(), "input"), settings.sample, batch_[0],
                                    listed(settings.preprocessing)));
    OutputFolder folder(options_.output, manifest);
    const std::vector<Index> parts = open_folder(readers(), folder, reader, thread_count());
    const Index computed = fill(folder, parts, reader, format);
    runner_->dismiss_others();
    if (readers().is_root()) report(folder, format, computed);
  }

 private:
  // Of the ranks that share a net, only the first reads batches and writes files.
  bool feeds_net() const { return (groups_ ? groups_->tensor() : pipeline_).is_root(); }
  // The ranks that feed a net, and so share the inputs.
  ProcessGroup& readers() const {
    if (groups_) return groups_->data();
    return options_.pipeline ? *single_rank_ : context_.world;
  }

  bool reads_folder() const { return kind_of_image_set(options_.input.path) == ImageSet::Folder; }

  std::vector<std::string> blob_names() const {
    std::vector<std::string> names;
    for (const Column& column : columns_) names.push_back(column.blob);
    return names;
  }

  void open_inputs() {
    InputOptions input = options_.input;
    input.classes = options_.rows.class_names;
    if (options_.masks) input.image.transform.set_crop_size(0);
    auto dataset = open_input_dataset(input, net_.input(), context_.loader_threads);
    ClassLabels* const classes = dataset->class_labels();
    if (classes != nullptr && !classes->names().empty()) {
      const bool asks_weights = options_.trained_classes.empty() && !options_.weights.empty();
      class_match_ = assign_trained_labels(
          *classes,
          asks_weights ? WeightFile(options_.weights).class_names() : options_.trained_classes,
          options_.rows.class_names);
      named_classes_ = std::ssize(classes->names());
    }
    reader_.emplace(std::move(dataset), [this](const Shape& sample) {
      return options_.masks || row_shapes_.accepts(sample);
    });
    if (options_.masks) prepare_masks();
  }

  void prepare_masks() {
    constexpr Index kUsualWindow = 1024;
    const EncodedDataset& dataset = reader_->dataset();
    if (dataset.variation() != ShapeVariation::ImageSize ||
        dataset.transform()->config().has_mean_file())
      fail("--masks needs images, and a mean_value in place of any mean_file.");
    if (reads_folder() && lies_within(options_.output, options_.input.path))
      fail("the masks in {} would count as inputs. Choose an --output outside --input.",
           options_.output);
    Size window = usual_image_size(net_.input());
    if (options_.window || window.area() == 0)
      window = {options_.window.value_or(kUsualWindow), options_.window.value_or(kUsualWindow)};
    const Index channels = reader_->fields()[0].shape[0];
    row_shapes_.keep_weights_of({channels, window.height, window.width});
    segmenter_.emplace(row_shapes_, channels, window);
    columns_[0].folder = "class_shares";
    reader_->name_masks();
  }

  // The sample that the net is planned for.
  Shape usual_sample() const {
    const Shape& first = reader_->fields()[0].shape;
    if (segmenter_) return {first[0], segmenter_->window().height, segmenter_->window().width};
    const bool has_texts = reader_->dataset().variation() == ShapeVariation::Length;
    return has_texts ? net_.input().shape->slice(1, 2) : first;
  }

  void check_shape(const Shape& sample) const {
    const Shape& first = reader_->fields()[0].shape;
    if (variation_ == ShapeVariation::ImageSize && sample[0] != first[0])
      fail("it is {}, unlike the first input, which is {}. Store them alike.", sample, first);
    if (segmenter_) return;
    const Shapes rows = row_shapes_.of(batcher_->padded(sample));
    for (const Column& column : columns_) {
      if (rows.at(column.blob) == column.shape) continue;
      fail("it is {}, unlike the first input, so its \"{}\" would be {} and not {}. {}", sample,
           column.blob, rows.at(column.blob), column.shape,
           variation_ == ShapeVariation::Length ? "Write a blob that pools the tokens."
                                                : "Give --resize and --crop_size, or --masks.");
    }
  }

  std::vector<ConfigEntry> shared_settings() const {
    return {{options_.model, "the checksum " + checksum_text(net_.checksum())},
            {options_.weights, "the checksum " + checksum_text(weights_)},
            {"the command",
             fmt::format("--pipeline={}\n--cuts={}\n--blobs={}\n--batch_size={}\n--part_size={}\n"
                         "--tensor_parallel={}\nthe precision {}",
                         options_.pipeline, fmt::join(options_.cuts, ","),
                         fmt::join(options_.blobs, ","), options_.batch_size.value_or(0),
                         options_.part_size.value_or(0), options_.tensor_parallel,
                         options_.precision ? static_cast<int>(*options_.precision) : -1)}};
  }

  DatasetSizes dataset_sizes() const {
    DatasetSizes own;
    if (reader_) {
      const Shape sample = usual_sample();
      own = {reader_->dataset().size(), reader_->dataset().views(), sample.rank()};
      own.variation = reader_->dataset().variation();
      std::ranges::copy(sample.extents(), own.sample.begin());
    }
    return all_gather(pipeline_, own).front();
  }

  void choose_batches(const Shape& sample, Index inputs, Index views) {
    const bool on_gpu = context_.gpu.has_value();
    const Index in_part = std::min(inputs, part_size_);
    const Index usual =
        segmenter_ ? 1 : std::min(usual_batch(net_, sample, on_gpu), in_part * views);
    const Batching batching(options_.batch_size.value_or(usual), views);
    batch_ = Shape{options_.batch_size.value_or(batching.samples)}.joined(sample);
    inputs_per_task_ = batching.inputs;
    if (variation_ == ShapeVariation::Length) {
      inputs_per_task_ = std::max(std::min(in_part, texts_per_task(on_gpu)), batch_[0]);
      if (!options_.batch_size)
        batch_ = batch_.with(0, texts_per_batch(sample[0], in_part, on_gpu));
    }
    batcher_.emplace(variation_, batch_, on_gpu, options_.batch_size.has_value());
    if (variation_ != ShapeVariation::None)
      reader_->allow_shapes([this](const Sample& own) { check_shape(own.fields[0].shape); });
  }

  void load_net() {
    const auto [inputs, views, rank, sample_extents, variation] = dataset_sizes();
    const Shape sample(std::vector(sample_extents.begin(), sample_extents.begin() + rank));
    part_size_ = options_.part_size.value_or(usual_part_size(inputs));
    // The stages of a pipeline exchange blobs of one shape.
    if (options_.pipeline && variation == ShapeVariation::Length)
      fail("--pipeline needs inputs of one shape. Pad the texts, and save them as a .npy.");
    variation_ = options_.pipeline ? ShapeVariation::None : variation;
    std::optional<std::string> random_layer;
    try {
      if (!segmenter_ && variation_ != ShapeVariation::None) row_shapes_.keep_weights_of(sample);
      const Shapes rows = row_shapes_.of(sample);
      for (Column& column : columns_)
        column.shape = segmenter_ ? Shape{segmenter_->classes()} : rows.at(column.blob);
      choose_batches(sample, inputs, views);
      const Transform* const transform = reader_ ? reader_->dataset().transform() : nullptr;
      const InferencePlan plan = plan_batch(net_, sample, batch_[0]);
      WeightReader weights(plan.original, options_.weights);
      random_layer = find_random_layer(whole_of(plan));
      runner_.emplace(pipeline_, plan, weights,
                      RunnerOptions{context_, options_.precision, options_.cuts,
                                    divide_up(inputs, inputs_per_task_),
                                    transform != nullptr ? &transform->normalization() : nullptr,
                                    variation_ == ShapeVariation::Length,
                                    groups_ ? &groups_->tensor() : nullptr});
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
    if (options_.batch_size != 1 && !segmenter_)
      check_rows_are_independent(net_, sample, batch_[0]);
    if (variation_ == ShapeVariation::Length && feeds_net())
      check_padding_is_masked(*runner_, batch_);
  }

  // Returns how many rows all ranks computed.
  Index fill(const OutputFolder& folder, const std::vector<Index>& parts, InputReader& reader,
             const RowFormat& format) {
    const RowCache cache(folder.backups().parts(), thread_count());
    WorkQueue queue(readers(), parts, folder.input_count(parts), "inputs");
    const WorkerResources worker{
        reader,           cache,    *batcher_, segmenter_ ? &*segmenter_ : nullptr,
        inputs_per_task_, *runner_, format};
    const Index own = worker_loop(worker, folder, queue, thread_count());
    queue.finish();
    const std::vector<Index> computed = all_gather(readers(), own);
    return std::reduce(computed.begin(), computed.end());
  }

  // On a GPU, some threads read while others wait for the device.
  int thread_count() const {
    return context_.gpu ? runner_->capacity() + context_.loader_threads
                        : std::max(runner_->capacity(), context_.loader_threads);
  }

  void report(const OutputFolder& folder, const RowFormat& format, Index computed) const {
    const Stats total = finish_folder(folder, computed);
    LOG_IF(WARNING, total.not_finite > 0)
        << fmt::format("NaN or infinity is in {}. Check the inputs, the weights and --precision.",
                       counted(total.not_finite, "row"));
    if (total.labelled > 0 && options_.scores_classes && !segmenter_)
      report_accuracy(total, format);
  }

  void report_accuracy(const Stats& total, const RowFormat& format) const {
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
    LOG_IF(WARNING, total.labelled < total.rows && reads_folder())
        << fmt::format("The accuracy leaves out {}, whose subfolders name no single class.",
                       counted(total.rows - total.labelled, "image"));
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
  ProcessGroup& pipeline_;  // The ranks that each hold a stage of the net.
  std::vector<Column> columns_;
  ModelFile net_;
  RowShapes row_shapes_{net_};
  std::uint32_t weights_;
  Context context_;
  std::optional<ParallelGroups> groups_;  // With tensor parallelism.

  std::optional<InputReader> reader_;  // Only the first rank of a pipeline has one.
  ClassMatch class_match_ = ClassMatch::Assigned;
  Index named_classes_ = 0;
  Index part_size_ = 0;
  Index inputs_per_task_ = 0;
  ShapeVariation variation_ = ShapeVariation::None;
  Shape batch_;  // The usual one.
  std::optional<Batcher> batcher_;
  std::optional<Segmenter> segmenter_;
  std::optional<Runner> runner_;
};

}  // namespace

void predict(ProcessGroup& world, const JobOptions& options) { Prediction(world, options).run(); }

}  // namespace lockstep::predictor
