#include "compiler/compile.h"

#include "compiler/step_metrics.h"
#include "compiler/weight_blocks.h"
#include "graph/ops/collective.h"
#include "graph/passes/passes.h"

namespace lockstep::inline compiler {
namespace {

// Enough buckets that most of the exchange hides behind backward, each worth its latency.
Index default_bucket_floats(Index gradient_floats) {
  return std::clamp<Index>(gradient_floats / 4, Index{1} << 14, Index{6} << 20);
}

Value persistent_like(Value x) {
  return x.graph().declare(
      {.shape = x.shape(), .storage = Storage::Persistent, .placement = Placement::Sharded});
}

// Sessions share read-only weights, so batch norm's writes of running statistics are redirected to
// memory of the program's own.
void redirect_writes_to_parameters(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (node.op->modifies(i) && graph[node.inputs[i]].address != nullptr)
        node.inputs[i] = persistent_like(graph.value(node.inputs[i])).id();
    }
  }
}

ProductArrays product_arrays(const Device& device, DataType half) {
  if (!device.supports_matmul(half)) return ProductArrays::Wide;
  return device.supports_mixed_types(half) ? ProductArrays::Mixed : ProductArrays::Half;
}

class Compiler {
 public:
  Compiler(const NetInfo& net, const ProgramKey& key, const CompileOptions& options,
           const Bindings& bindings, const Target& target)
      : net_(net), key_(key), options_(options), bindings_(bindings), target_(target) {}

  CompiledGraph run() &&;

 private:
  bool has_backward() const { return key_.mode != Mode::Forward; }
  bool updates_by_buckets() const {
    return key_.mode == Mode::Update && bindings_.updater->works_by_parts();
  }
  // Whether the gradients and the loss add up over the passes of an iteration.
  bool accumulates() const {
    return net_.accumulates() && (has_backward() || key_.role == PassRole::Accumulating);
  }

  void bind_stores();
  void keep_tops();
  void add_metrics();
  void clear_in_first_pass();
  void store_output(const Blob& output);
  void run_passes();
  bool products_widen(DataType half, Index rows) const;
  bool fuses_attention(AttentionProblem problem) const;
  void add_backward();
  GradientStore gradient_store(int parameter);
  void give_update(Bucket& bucket, Index first, Index end) const;
  std::vector<Bucket> make_buckets();
  void add_end_of_update();

  const NetInfo& net_;
  const ProgramKey& key_;
  const CompileOptions& options_;
  const Bindings& bindings_;
  const Target& target_;
  CompiledGraph result_{build_forward_graph(net_, key_, bindings_)};
  ForwardGraph& forward_ = *result_.forward;
  Graph& graph_ = forward_.graph;
  Values metrics_;                    // The parts of the StepMetrics that this program writes.
  std::map<Index, Value> gradients_;  // Those of the parameters, by their offsets.
  std::vector<Bucket> sharded_buckets_;
};

CompiledGraph Compiler::run() && {
  if (key_.role == PassRole::Counting) {
    net_.divisors.reduce_to_counting(forward_, bindings_.loss_counts);
  } else {
    bind_stores();
    keep_tops();
    if (key_.range) {
      info(forward_.faults.raised).storage = Storage::Persistent;
      info(forward_.faults.detail).storage = Storage::Persistent;
    } else {
      add_metrics();
    }
    run_passes();
  }
  result_.memory = plan_memory(graph_, options_.reuse_memory, options_.cached_bytes);
  return std::move(result_);
}

void Compiler::bind_stores() {
  for (std::size_t i = 0; i < forward_.parameters.size(); ++i) {
    if (forward_.parameters[i]) info(forward_.parameters[i]) = bindings_.parameters[i].weights;
  }
  if (bindings_.has_read_only_weights) redirect_writes_to_parameters(graph_);
  for (const auto& [key, state] : forward_.states)
    info(state).address = (result_.states[key] = bindings_.state(key, state.shape())).get();
  for (const auto& [key, cache] : forward_.caches) {
    if (key != ForwardGraph::kHistory) info(cache).type = storage_of(target_.precision);
    info(cache).address = bindings_.cache(key, info(cache).bytes());
  }
}

void Compiler::keep_tops() {
  for (const int top : key_.kept) {
    const Blob& blob = forward_.tops[top];
    result_.kept[top] = keep(blob.is_partial() ? all_reduce(blob.value) : blob.value);
  }
  if (!has_backward()) return;
  // Pruning and fusion come before the backward pass, and must leave the values that it starts or
  // ends at. The metrics already hold on to the loss of a whole net.
  if (key_.range) keep(forward_.loss);
  for (const std::set<int>* tops : {&key_.fed_gradients, &key_.kept_gradients}) {
    for (const int top : *tops) {
      if (!key_.kept.contains(top)) keep(forward_.tops[top].value);
    }
  }
}

void Compiler::add_metrics() {
  if (forward_.metrics_floats > net_.forward().metrics_floats) {
    fail("{}: a loss or a metric has grown since the net was made. Give it its shape at once.",
         net_.description.file);
  }
  float* const start = bindings_.metrics();
  info(forward_.faults.raised).address = start + StepMetrics::kFaults;
  info(forward_.faults.detail).address = start + net_.forward().metrics_floats;
  if (accumulates()) clear_in_first_pass();

  metrics_ = {forward_.faults.raised, graph_.external(start + StepMetrics::kLoss, {})};
  store(forward_.loss, metrics_.back(), accumulates() ? StoreMode::Accumulate : StoreMode::Assign);
  if (key_.mode == Mode::Update) {
    metrics_.push_back(graph_.external(start + StepMetrics::kStopFlags, {2}));
    store(graph_.external(bindings_.stop_flags, {2}), metrics_.back());
  }
  for (const Blob& output : forward_.outputs) {
    if (output.is_partial()) {
      store_output(output);
    } else if (!result_.kept.contains(output.top)) {
      result_.kept[output.top] = keep(output.value);
    }
    if (output.metric) result_.counts[output.top] = keep(output.metric->counts);
  }
}

// The metrics follow the gradients, so one store clears both.
void Compiler::clear_in_first_pass() {
  const Index gradients = has_backward() ? bindings_.gradient_floats : 0;
  store(graph_.scalar(0), graph_.external(bindings_.metrics() - gradients,
                                          {gradients + net_.forward().metrics_floats}));
  graph_.nodes.back().run_on = RunOn::FirstPass;
  std::rotate(graph_.nodes.begin(), graph_.nodes.end() - 1, graph_.nodes.end());
}

// A loss is that of the whole iteration. Any other output is that of its last pass.
void Compiler::store_output(const Blob& output) {
  const Shape& shape = output.value.shape();
  const Value entry =
      metrics_.emplace_back(graph_.external(bindings_.metrics() + output.metrics_offset, shape));
  if (accumulates() && (output.loss_weight != 0 || net_.divisors.has_loss(output.layer))) {
    store(output.value / net_.options.iter_size, entry, StoreMode::Accumulate);
  } else {
    store(output.value, entry);
  }
  if (output.divisor && !has_backward())
    result_.divisors[output.top] = keep(broadcast(output.divisor, shape));
}

void Compiler::run_passes() {
  const DataType type = storage_of(target_.precision);
  prune(graph_);
  compose_attention(
      graph_, [this](AttentionProblem problem) { return fuses_attention(problem); },
      target_.device.needs_attention_masks());
  if (options_.fuse) {
    absorb_scales(graph_);
    absorb_epilogues(graph_, is_half(type));
    fold_norms(graph_);
    absorb_epilogues(graph_, is_half(type));  // What followed the folded norms.
    fuse_linear_cross_entropy(graph_, target_.device.pitch_multiple(target_.precision));
  }
  if (is_half(type) && target_.device.supports_matmul(type))
    deepen_convolutions(graph_, target_.device.pitch_multiple(target_.precision), type);
  if (has_backward()) add_backward();
  const std::vector<Bucket> buckets = key_.range ? std::vector<Bucket>() : make_buckets();
  prune(graph_);
  if (options_.fuse) merge_sweeps(graph_);
  if (options_.fuse) add_picks_in_place(graph_);
  if (options_.fuse && graph_.ranks() > 1) merge_collectives(graph_);
  if (options_.fuse) mask_relus(graph_);
  if (is_half(type)) choose_precision(graph_, type, product_arrays(target_.device, type));
  decompose(graph_);
  const ShardedWeights sharded = find_sharded_weights(graph_, net_, bindings_);
  if (options_.recompute) recompute(graph_, sharded.blocks);
  // It goes by shapes, which in packed rows are the same on all ranks.
  if (options_.fuse && net_.packing()) recompute_maps(graph_);
  if (!is_half(type)) widen_weights(graph_, std::bind_front(&Compiler::products_widen, this));
  if (!buckets.empty()) schedule_buckets(graph_, buckets);
  if (key_.mode == Mode::Update) add_end_of_update();
  prune(graph_);
  if (!sharded.rooms.empty()) gather_weights(graph_, sharded, options_.recompute);
  choose_layouts(graph_, options_.propagate_layouts);
  if (options_.fuse) fuse(graph_, target_.device.is_gpu());
}

// On a GPU, such a product's rounding depends on its number of rows. In training that number
// depends on the ranks, so only inference takes it.
bool Compiler::products_widen(DataType half, Index rows) const {
  const Device& device = target_.device;
  return device.widens_weights(half, rows) && (bindings_.has_read_only_weights || !device.is_gpu());
}

bool Compiler::fuses_attention(AttentionProblem problem) const {
  Device& device = target_.device;
  if (device.supports_matmul(storage_of(target_.precision))) problem.precision = target_.precision;
  problem.deterministic = target_.deterministic;
  if (!options_.fuse || !device.supports_attention(problem)) return false;
  problem.backward = true;
  return !has_backward() || device.supports_attention(problem);
}

void Compiler::add_backward() {
  std::vector<Seed> seeds{{forward_.loss, key_.mode == Mode::Update
                                              ? bindings_.updater->seed(graph_)
                                              : graph_.scalar(1)}};
  for (const int top : key_.fed_gradients) {
    const Value value = forward_.tops[top].value;
    seeds.push_back({value, result_.fed_gradients[top] = persistent_like(value)});
  }
  std::vector<GradientStore> wanted;
  for (const int top : key_.kept_gradients) {
    const Value value = forward_.tops[top].value;
    wanted.push_back({value, result_.kept_gradients[top] = persistent_like(value)});
  }
  for (int i = static_cast<int>(forward_.parameters.size()) - 1; i >= 0; --i) {
    if (key_.has_parameter_gradients && forward_.parameters[i] &&
        bindings_.parameters[i].gradient_offset)
      wanted.push_back(gradient_store(i));
  }
  differentiate(graph_, seeds, wanted);
}

// A sharded parameter is a bucket of its own. Its whole gradient lasts only until it is summed.
GradientStore Compiler::gradient_store(int parameter) {
  const ParameterBinding& own = bindings_.parameters[parameter];
  const auto& [shape, layout] = std::tie(own.weights.shape, own.weights.layout);
  const Index offset = *own.gradient_offset;
  if (own.room == 0) {
    gradients_[offset] = graph_.external(bindings_.gradients + offset, shape, layout);
    return {forward_.parameters[parameter], gradients_[offset],
            key_.range || accumulates() ? StoreMode::Accumulate : StoreMode::Assign};
  }
  if (key_.range) fail("only a solver's step gives sharded weights gradients. Set shard: NONE.");
  const Value whole =
      graph_.declare({.shape = shape, .layout = layout, .storage = Storage::Temporary});
  sharded_buckets_.push_back(
      {.gradients = whole,
       .members = {whole},
       .name = fmt::format("gradient bucket {}", sharded_buckets_.size() + 1),
       .travels_as = options_.exchanged_type,
       .share = graph_.external(bindings_.gradients + offset, {own.room}),
       .accumulates = accumulates()});
  give_update(sharded_buckets_.back(), offset, offset + own.room);
  return {forward_.parameters[parameter], whole};
}

void Compiler::give_update(Bucket& bucket, Index first, Index end) const {
  if (!updates_by_buckets()) return;
  bucket.updated = bindings_.updater->updated_weights(graph_, first, end);
  bucket.update = [this, first, end] { bindings_.updater->add_update(graph_, first, end); };
}

// Cuts the gradients into the slices that are summed over the ranks. The last has the metrics too.
std::vector<Bucket> Compiler::make_buckets() {
  const Index metrics_floats = net_.forward().metrics_floats;
  if (!has_backward())
    return {{graph_.external(bindings_.metrics(), {metrics_floats}), metrics_, "the outputs"}};

  const Index all = bindings_.gradient_floats;
  Index start = bindings_.sharded_floats;
  const Index unsharded = all - start;
  const Index bucket_floats = options_.bucket_floats.value_or(default_bucket_floats(unsharded));
  // Nothing hides the last bucket's exchange, so it is small.
  const Index last_floats = bucket_floats / 8;
  std::vector<Bucket> buckets = std::move(sharded_buckets_);
  Values members;
  const auto close_bucket = [&](Index end, Index extra_floats) {
    Bucket& bucket = buckets.emplace_back(
        Bucket{graph_.external(bindings_.gradients + start, {end + extra_floats - start}),
               std::exchange(members, {}), fmt::format("gradient bucket {}", buckets.size() + 1)});
    if (extra_floats == 0) bucket.travels_as = options_.exchanged_type;
    // No kernel need wait for a copy of its own, but each size of a packed pass would have one.
    if (!net_.packing()) bucket.travels_in = Storage::Persistent;
    give_update(bucket, start, end);
    start = end;
  };
  for (const auto& [offset, gradient] : gradients_) {
    const bool starts_last =
        unsharded > bucket_floats && all - offset <= last_floats && all - start > last_floats;
    if (offset - start >= bucket_floats || starts_last) close_bucket(offset, 0);
    members.push_back(gradient);
  }
  members.insert(members.end(), metrics_.begin(), metrics_.end());
  close_bucket(all, metrics_floats);
  return buckets;
}

void Compiler::add_end_of_update() {
  const std::size_t first = graph_.nodes.size();
  if (!updates_by_buckets()) bindings_.updater->add_update(graph_, 0, bindings_.gradient_floats);
  bindings_.updater->add_ending(graph_);
  for (Node& node : std::span(graph_.nodes).subspan(first)) node.run_on = RunOn::LastPass;
}

}  // namespace

CompiledGraph compile(const NetInfo& net, const ProgramKey& key, const CompileOptions& options,
                      const Bindings& bindings, const Target& target) {
  return Compiler(net, key, options, bindings, target).run();
}

}  // namespace lockstep::inline compiler
