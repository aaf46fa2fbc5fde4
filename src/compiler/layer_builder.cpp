#include "compiler/layer_builder.h"

#include "compiler/paired_sources.h"
#include "compiler/provenance.h"
#include "data/paired_reading.h"
#include "data/transform.h"
#include "graph/ops/cast.h"
#include "graph/ops/collective.h"
#include "graph/ops/store.h"
#include "layers/packed_images.h"

namespace lockstep::inline compiler {

bool LayerBuilder::training() const {
  const proto::Phase of_net = net_.description.options.state().phase();
  return (config().has_phase() ? config().phase() : of_net) == proto::TRAIN;
}

const proto::LayerParameter& LayerBuilder::config() const {
  return net_.description.layers[index_].config;
}

std::optional<std::string> LayerBuilder::setting(const std::string& name) const {
  for (const proto::CustomParameter& entry : config().custom_param()) {
    if (entry.name() == name) return entry.value();
  }
  return std::nullopt;
}

Value LayerBuilder::parameter(const Shape& shape, const std::string& filler) {
  ParameterRequest request{.shape = shape, .is_bias = shape.rank() < 2};
  parse_prototxt(filler, "filler", request.filler);
  return parameter(request);
}

Value LayerBuilder::parameter(const ParameterRequest& request) {
  const int blob = parameter_count_++;
  if (build_.declared != nullptr)
    build_.declared->parameters.declare(index_, config(), request,
                                        random_.with("filler").with(blob));
  const std::vector<ParameterUse>& uses = net_.parameters.of_layer(index_);
  if (blob >= std::ssize(uses)) fail("the layer asks for more parameters than it did at first.");
  const ParameterUse& use = uses[blob];
  if (use.shape != request.shape) {
    fail("its blob {} is {}, but a bottom of this shape would need {}.", blob, use.shape,
         request.shape);
  }
  result_.parameters.resize(net_.parameters.all().size());
  Value& value = result_.parameters[use.parameter];
  if (!value) {
    // Weights that another net shares with this one lie as that net has declared them.
    const ParameterInfo& declared = net_.parameters.all()[use.parameter];
    const std::vector<ParameterBinding>& bound = build_.bindings.parameters;
    value = bound.empty() || declared.slice
                ? result_.graph.external(nullptr, declared.request.shape, declared.request.layout)
                : result_.graph.external(nullptr, bound[use.parameter].weights.shape,
                                         bound[use.parameter].weights.layout);
  }
  if (request.role == ParameterRole::Statistic && value.shape() != use.shape) {
    fail("its statistics are {}, but are shared as {}. Give both one shape.", use.shape,
         value.shape());
  }
  return reshape(value, use.shape);
}

RandomKey LayerBuilder::random_key() {
  return random_.with(training() ? "train" : "test").with(draws_++);
}

Value LayerBuilder::uniform(const Shape& shape) {
  return random(shape, Distribution::uniform(0, 1));
}

BatchPart LayerBuilder::batch() const {
  return result_.batch.value_or(BatchPart{net_.options.rank, 1, net_.options.ranks});
}

DecodingStep* LayerBuilder::decoding() {
  if (!result_.step) return nullptr;
  result_.follow_examples.insert(index_);
  return &*result_.step;
}

Value LayerBuilder::cache(const Shape& shape) {
  return result_.declare_cache({index_, states_++}, shape);
}

Value LayerBuilder::packed_positions() {
  if (const DecodingStep* step = decoding()) return step->row.positions;
  if (result_.packed_row.empty()) return {};
  // Such a program gets the data layer's tops, but not the fields that say where examples lie.
  if (key_.range) fail("a net that packs texts runs only as a whole, and without Python layers.");
  result_.follow_examples.insert(index_);
  return result_.packed_row[kTokenPositions];
}

Value LayerBuilder::random(const Shape& shape, const Distribution& distribution) {
  if (result_.step) fail("it draws random numbers, which a net that generates text must not.");
  if (const Value positions = packed_positions()) {
    if (shape.rank() < 2 || shape.slice(0, 2) != positions.shape())
      fail("it draws random numbers of {}, but in packed texts each token needs its own.", shape);
    return random_by_token(shape, distribution, random_key(), result_.packed_row[kTokenExamples],
                           positions);
  }
  const Value result = lockstep::random(result_.graph, shape, distribution, random_key(), batch());
  info(result).placement = Placement::Sharded;
  return result;
}

Value LayerBuilder::shared_random(const Shape& shape, const Distribution& distribution,
                                  Index samples) {
  return lockstep::random(result_.graph, shape, distribution, random_key(), {0, samples, samples});
}

Value LayerBuilder::random_like(Value x, const Distribution& distribution) {
  return info(x).is_replicated() ? shared_random(x.shape(), distribution, batch().global)
                                 : random(x.shape(), distribution);
}

Value LayerBuilder::random_for_batch(const Distribution& distribution) {
  return shared_random({}, distribution, 1);
}

Blob LayerBuilder::as_blob(Value top) const {
  return marked_.contains(top.id()) ? marked_.at(top.id()) : Blob{.value = top};
}

Value LayerBuilder::as_partial(Value value, Value divisor) {
  info(value).placement = Placement::Partial;
  marked_[value.id()] = {.value = value, .divisor = divisor};
  return value;
}

Value LayerBuilder::counted_metric(Value top, const MetricCounts& metric) {
  marked_[top.id()] = {.value = top, .metric = metric};
  return top;
}

Value LayerBuilder::gather(Value x) {
  if (net_.options.ranks == 1 || info(x).is_replicated()) return x;
  const Index count = batch().count;
  const Index global = batch().global;
  const Shape& shape = x.shape();
  // Rows are in proportion to samples. A rank that has none in a short batch recalls the
  // proportion.
  const std::pair site{index_, gathers_++};
  if (build_.declared != nullptr) build_.declared->gathered[site] = {shape, count};
  const auto& [first_shape, first_count] = net_.gathered.at(site);
  if (!key_.data_fields.empty() && shape.with(0, 0) != first_shape.with(0, 0))
    fail("the ranks' samples differ in shape here. Set crop_size, or pool them first.");
  const auto ratio =
      count > 0 ? std::pair{shape[0], count} : std::pair{first_shape[0], first_count};
  if (ratio.second == 0)
    fail("a batch of {} leaves a rank without samples. Use a larger one.", global);
  const int holders = count == global ? 1 : net_.options.ranks;  // A trace holds the whole batch.
  std::vector<Index> rows(net_.options.ranks);
  for (int rank = 0; rank < holders; ++rank) {
    const Part part(global, rank, holders);
    const Index scaled = (part.end - part.first) * ratio.first;
    if (scaled % ratio.second != 0 || (count == 0 && shape[0] > 0)) {
      fail(
          "the ranks' parts of a batch of {} do not give whole rows of {}. Use a batch that splits "
          "evenly.",
          global, shape);
    }
    rows[rank] = scaled / ratio.second;
  }
  return all_gather(x, rows);
}

Value LayerBuilder::scatter(Value x) {
  if (net_.options.ranks == 1) return x;
  if (!info(x).is_replicated())
    fail("its bottom differs between the ranks. Put a Gather before it.");
  const Index rows = x.shape()[0];
  const Index each = rows > 0 && rows % batch().global == 0 ? rows / batch().global : 1;
  const Part part = net_.options.part_of(rows / each);
  const Value own =
      split(x, 0, {part.first * each, (part.end - part.first) * each, rows - part.end * each})[1];
  info(own).placement = Placement::Sharded;
  return own;
}

// After a Gather, the bottoms are the same on all ranks, and so is what the layer makes of them.
Placement LayerBuilder::placement_of_bottoms() const {
  const bool is_replicated =
      !bottoms_.empty() && std::ranges::all_of(bottoms_, &ValueInfo::is_replicated, info);
  return is_replicated ? Placement::Replicated : Placement::Sharded;
}

Value LayerBuilder::state(const Shape& shape) {
  return result_.states[{index_, states_++}] = result_.graph.declare(
             {.shape = shape, .storage = Storage::External, .placement = placement_of_bottoms()});
}

void LayerBuilder::set_state(Value state, Value next) { store(next, state); }

Value LayerBuilder::mean_over_ranks(Value total, Operand count) {
  const Value own = count.value ? stop_gradient(count.value) : result_.graph.scalar(count.number);
  const MeanSite site{index_, means_++};
  result_.counts[site] = own;
  const bool is_counted = key_.role == PassRole::Accumulating && net_.divisors.has(site);
  const Value all = is_counted ? net_.divisors.count_like(own, site, build_.bindings.loss_counts)
                               : all_reduce(own);
  const Value divisor = where(all, all, 1);
  // The solver averages its passes, so each of them divides by the average count.
  return as_partial(total / (is_counted ? divisor / net_.options.iter_size : divisor), all);
}

Value LayerBuilder::sum_over_ranks(Value total) {
  // A total that is the same on all ranks counts once.
  const bool adds_up = net_.options.batch_is_global() && !info(total).is_replicated();
  return as_partial(total / (adds_up ? 1 : net_.options.ranks));
}

Value LayerBuilder::indices(Value labels, Index limit, std::optional<int> ignored) {
  const auto bottom = std::ranges::find(bottoms_, labels.id(), &Value::id);
  result_.label_sites.push_back({index_, limit, ignored,
                                 bottom != bottoms_.end()
                                     ? config().bottom(static_cast<int>(bottom - bottoms_.begin()))
                                     : ""});
  const int site = static_cast<int>(result_.label_sites.size());
  // Benchmarks draw their labels from a uniform filler. Labels that are not themselves a bottom are
  // made from the last one.
  const auto origin = bottom != bottoms_.end() ? bottom : bottoms_.end() - 1;
  const bool is_noise =
      is_dummy_noise(net_.description, index_, static_cast<int>(origin - bottoms_.begin()));
  return check_indices(labels, limit, ignored,
                       is_noise ? FractionalIndices::Truncated : FractionalIndices::Refused, site,
                       result_.faults);
}

Value LayerBuilder::fixed_data(const Tensor& contents) {
  const Value value = result_.graph.constant(contents);
  info(value).placement = Placement::Sharded;
  return value;
}

Value LayerBuilder::input(int top, const Shape& shape) {
  const std::string& name = config().top(top);
  const auto requested = key_.inputs.find(name);
  const auto [field, normalization] =
      requested != key_.inputs.end() ? requested->second : InputForm{.field = {shape}};
  const Value array = result_.inputs[name] = result_.declare_input(field);
  count_samples(field.shape);
  const int top_in_net = static_cast<int>(result_.tops.size()) + top;
  if (normalization != nullptr) {
    const Index images = field.shape[0];
    const Value edits = result_.image_edits[top_in_net] =
        result_.declare_input({{images, sizeof(ImageEdits)}, DataType::Byte});
    return unpack_images(packed_images(array, edits, *normalization), images);
  }
  if (field.type == DataType::Float32) return array;
  return cast(array, ForwardGraph::input_site(top_in_net), result_.faults);
}

// Takes the size of the batch from a top that each rank fills itself.
void LayerBuilder::count_samples(const Shape& shape) {
  if (result_.batch || shape.rank() == 0) return;
  const Index global = net_.options.holds_whole_batch ? shape[0] : net_.options.ranks * shape[0];
  result_.batch = {net_.options.part_of(global).first, shape[0], global};
}

HostStep& LayerBuilder::host_step(const HostLayerMaker& make) {
  const bool is_new = !net_.hosts.contains(index_);
  if (is_new) {
    build_.declared->hosts[index_] = std::make_shared<HostStep>(HostStep{
        make({net_.description.layers[index_], training(), net_.options.rank, net_.options.ranks}),
        {config().loss_weight().begin(), config().loss_weight().end()},
        std::vector<bool>(bottoms_.size())});
  }
  HostStep& step = *net_.hosts.at(index_);
  std::vector<Shape> shapes;
  for (const Value bottom : bottoms_) shapes.push_back(bottom.shape());
  const bool has_run = key_.given.contains(static_cast<int>(result_.tops.size()));
  if (!has_run && step.bottom_shapes != shapes) {
    step.top_shapes = step.layer->reshape(shapes);
    step.bottom_shapes = shapes;
  }
  if (is_new) step.parameters = step.layer->parameters();
  step.loss_weights.resize(top_count_);
  return step;
}

Values LayerBuilder::run_on_host(const HostLayerMaker& make) {
  HostStep& step = host_step(make);
  Values parameters;
  for (const Tensor& initial : step.parameters)
    parameters.push_back(parameter(ParameterRequest{initial.shape}));
  Values tops;
  for (int top = static_cast<int>(result_.tops.size()); const Shape& shape : step.top_shapes) {
    const auto given = key_.given.find(top);
    tops.push_back(result_.give(
        top++, {given != key_.given.end() ? given->second.shape : shape, placement_of_bottoms()}));
    if (bottoms_.empty()) count_samples(tops.back().shape());
  }
  if (key_.mode != Mode::Forward) {
    const HostResults results = with_host_gradient(step, tops, bottoms_, parameters);
    tops = results.tops;
    const bool is_inside = !key_.range || key_.range->has(index_);
    if (net_.description.options.force_backward() && is_inside && results.zero_loss)
      result_.add_to_loss(as_partial(results.zero_loss / net_.options.ranks));
  }

  // A loss is taken to be a mean over this rank's samples. That of none may be NaN.
  const Index samples = batch().count;
  for (int i = 0; i < top_count_; ++i) {
    const bool spans_passes = net_.options.iter_size > 1 && tops[i].shape().count() == 1;
    if (step.loss_weights[i] == 0 || (net_.options.ranks == 1 && !spans_passes)) continue;
    tops[i] = mean_over_ranks(
        samples > 0 ? tops[i] * samples : result_.graph.filled(tops[i].shape(), 0), samples);
  }
  return tops;
}

Index LayerBuilder::global_batch(Index batch_size) const {
  const NetOptions& options = net_.options;
  if (options.global_batch) return *options.global_batch;
  if (batch_size < 1)
    fail("batch_size is missing or 0. Set it: only training can take global_batch_size instead.");
  return options.splits_batch_size ? batch_size : batch_size * net_.options.ranks;
}

Index LayerBuilder::samples(Index batch_size) {
  if (!result_.packed_row.empty())
    fail("a net that packs texts can have no other source of samples.");
  const Index global = key_.samples.value_or(global_batch(batch_size));
  const Part part = net_.options.part_of(global);
  if (result_.batch_size == 0) {
    result_.batch_size = batch_size;
    result_.batch = {part.first, part.end - part.first, global};
  }
  const bool needs_one_size = net_.options.batch_is_global() || net_.options.whole_epochs;
  if (needs_one_size && batch_size != result_.batch_size) {
    fail(
        "its batch is {}, but an earlier one is {}. With global_batch_size, or a test without "
        "test_iter, they must be equal.",
        batch_size, result_.batch_size);
  }
  return part.end - part.first;
}

OpenDataset LayerBuilder::open(const SourceRequest& request) {
  const auto opened = build_.opened.find(index_);
  std::shared_ptr<Dataset> source = opened != build_.opened.end() ? opened->second : request.open();
  if (!net_.options.audits_data) source->require_well_formed();
  std::vector<int> paired = paired_layers(net_.description, index_);
  require_paired_size(net_, paired, source->size());
  const bool whole = net_.options.whole_epochs;
  if (whole && !net_.datasets.empty() &&
      net_.datasets.begin()->second.dataset->size() != source->size()) {
    fail("a test without test_iter needs sources of one size. Set test_iter.");
  }
  // The order does not depend on the layer, so that data sets of one size, such as images and their
  // labels, stay in step.
  const RandomKey order = net_.options.key.with("order");
  const Index skipped = below(request.most_skipped, order.with("skip").words(0, 0)[0]);
  const Index batch = global_batch(request.batch_size);
  const Transform* const transform = source->transform();
  const bool mixes = any_mixes(net_.description, paired);
  ReadingPlan plan{.source = source,
                   .fields = source->fields(),
                   .order = {source->size(), request.shuffle ? std::optional(order) : std::nullopt,
                             whole ? std::nullopt : source->quota()},
                   .augmentation = random_key(),
                   .cursor = {whole ? 0 : skipped, batch, whole ? source->size() : 0},
                   .rank = net_.options.rank,
                   .ranks = net_.options.ranks,
                   .skips_unreadable = request.skips_unreadable,
                   .mixes = mixes,
                   .shapes_vary = transform != nullptr && transform->config().crop_size() == 0 &&
                                  !mixes && batch <= net_.options.ranks};
  if (config().balance_classes() && training()) {
    if (top_count_ < 2 || source->quota()) fail("this layer cannot take balance_classes.");
    plan.order.balance = std::make_shared<ClassBalance>(
        ClassBalance{samples_by_class(*source), order.with("balance")});
  }
  if (request.packs) {
    plan.cursor.batch = net_.options.global_batch.value_or(request.batch_size);
    const PassLimits limits{plan.fields[0].shape[0], request.pass_examples};
    plan.cursor.packing =
        std::make_shared<Packing>(Packing{source->lengths(), plan.order, limits, plan.ranks});
  }
  if (mixes && paired.size() > 1) plan.fields.push_back(mix_field());
  return {std::move(source), std::move(plan), std::move(paired)};
}

// A rank has one row, however many examples the batch has.
Index LayerBuilder::count_packed_batch(Index batch_size) {
  if (result_.batch) fail("a net that packs texts can have no other source of samples.");
  if (net_.options.iter_size > 1)
    fail("it splits a batch into passes by itself. Remove iter_size, and raise batch_size.");
  result_.batch_size = batch_size;
  result_.batch = {net_.options.rank, 1, net_.options.global_batch.value_or(batch_size)};
  return 1;
}

SourceBatch LayerBuilder::read(const SourceRequest& request) {
  const Index count =
      request.packs ? count_packed_batch(request.batch_size) : samples(request.batch_size);
  if (!net_.datasets.contains(index_)) {
    NetInfo& declared = *build_.declared;
    align_paired_sources(declared,
                         declared.datasets.emplace(index_, open(request)).first->second.paired);
  }
  const ReadingPlan& plan = net_.datasets.at(index_).plan;
  const auto unusual = key_.data_fields.find(index_);
  Values& values = result_.data_fields[index_];
  for (const Field& field :
       unusual != key_.data_fields.end() ? unusual->second : plan.batch_fields()) {
    values.push_back(result_.declare_input(
        {Shape{plan.rows_for(count)}.joined(field.shape), field.type, field.layout}));
  }
  if (request.packs) result_.packed_row = values;
  return {*plan.source, values, count, plan.mixes && net_.datasets.at(index_).paired.size() > 1};
}

TopUse LayerBuilder::use_of(int top) const {
  return lockstep::use_of(net_.description, {index_, top});
}

void LayerBuilder::write(const std::string& file, const std::map<std::string, Value>& datasets) {
  for (const auto& [dataset, value] : datasets) {
    result_.sinks.push_back({index_, file, dataset, keep(value)});
    info(result_.sinks.back().value).placement = info(value).placement;
  }
}

Value LayerBuilder::mixed(Value labels, const LabelMix& mix) {
  marked_[labels.id()] = {.value = labels, .mix = mix};
  return labels;
}

std::optional<LabelMix> LayerBuilder::mix_of(int bottom) const {
  return result_.blobs.at(config().bottom(bottom)).mix;
}

}  // namespace lockstep::inline compiler
