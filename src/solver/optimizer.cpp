#include "solver/optimizer.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <set>

#include "compiler/step_metrics.h"
#include "net/parameter_names.h"

namespace lockstep::inline solver {
namespace {

// These names, and the values of the old enum solver_type, are in the order of UpdateRule.
constexpr std::array kRuleNames{"SGD",      "Nesterov", "AdaGrad", "RMSProp",
                                "AdaDelta", "Adam",     "AdamW"};

UpdateRule rule_of(const SolverConfig& config) {
  config.require(!config->has_type() || !config->has_solver_type(), "solver_type",
                 "and type are both set. Keep type.");
  if (config->has_solver_type()) return static_cast<UpdateRule>(config->solver_type());
  const std::vector<std::string> names(kRuleNames.begin(), kRuleNames.end());
  const auto found = std::ranges::find(names, config->type());
  config.require(
      found != names.end(), "type",
      fmt::format("\"{}\" is unknown.{}", config->type(), suggestion(config->type(), names)));
  return static_cast<UpdateRule>(found - names.begin());
}

LocalRate local_rate_of(const SolverConfig& config) {
  const std::string& policy = config->larc_policy();
  config.require(policy == "scale" || policy == "clip", "larc_policy",
                 R"(must be "scale" or "clip".)");
  if (!config->larc()) return LocalRate::None;
  return policy == "scale" ? LocalRate::Scale : LocalRate::Clip;
}

// The trainable parameters among the floats [first, end), by their offsets.
std::vector<const Parameter*> parameters_in(const ParameterStore& store, Index first, Index end) {
  std::vector<const Parameter*> chosen;
  for (const Parameter& parameter : store.all()) {
    if (parameter.trainable && parameter.offset >= first && parameter.offset < end)
      chosen.push_back(&parameter);
  }
  std::ranges::sort(chosen, {}, &Parameter::offset);
  return chosen;
}

// An array for each parameter, of which `start_of` gives the address.
ShardedArrays arrays_of(Graph& graph, const std::vector<const Parameter*>& parameters,
                        const std::function<float*(const Parameter&)>& start_of) {
  ShardedArrays arrays;
  for (const Parameter* own : parameters) {
    (own->is_sharded() ? arrays.shares : arrays.whole)
        .push_back(graph.external(start_of(*own), {own->held_count()}));
  }
  return arrays;
}

// For each block of a run, the index of its parameter. Such a table grows with the weights, so its
// contents are made only for a program that will run.
Value parameter_of_each_block(Graph& graph, const std::vector<const Parameter*>& parameters,
                              const WeightRun& run) {
  const auto make_contents = [parameters, run] {
    std::vector<float> indices;
    for (float index = 0; const Parameter* own : parameters) {
      if (own->offset >= run.offset && own->offset < run.offset + run.floats)
        indices.insert(indices.end(), own->held_count() / kParameterBlock, index);
      ++index;
    }
    return indices;
  };
  return graph.declare({.shape = {run.floats / kParameterBlock},
                        .storage = Storage::Persistent,
                        .make_contents = make_contents});
}

// The FP32 weights of a run, and then any 16-bit copy of them.
Values weights_of(Graph& graph, const WeightRun& run) {
  Values copies{graph.external(run.weights, {run.floats})};
  if (!run.half.is_given()) return copies;
  copies.push_back(graph.declare({.shape = {run.floats},
                                  .type = run.half.type,
                                  .storage = Storage::External,
                                  .address = run.half.address}));
  return copies;
}

// With force_backward, a parameter whose lr_mult is 0 has a gradient, but still never moves.
bool is_trained(const Parameter& parameter) {
  return parameter.trainable && parameter.spec.lr_mult() != 0;
}

NamedParameters parameters_with_history(const Net& net) {
  return named_parameters(net, is_trained);
}

// Passes change running statistics and the blobs of host layers, so those have an average too.
NamedParameters parameters_with_average(const Net& net) {
  return named_parameters(net, [](const Parameter& parameter) {
    return parameter.trainable ? is_trained(parameter) : parameter.is_written;
  });
}

LazyTensors finite_tensors(const Net& net, const NamedParameters& parameters, const float* arena) {
  LazyTensors tensors = lazy_tensors(net.parameters(), parameters, arena);
  for (auto& [name, tensor] : tensors) {
    tensor = checked_for_finite(tensor,
                                "the solver's history is no longer finite, so no snapshot is "
                                "written. Lower base_lr, or set clip_gradients.");
  }
  return tensors;
}

}  // namespace

OptimizerSettings::OptimizerSettings(const SolverConfig& config) {
  const std::string& decay = config->regularization_type();
  config.require(decay == "L1" || decay == "L2", "regularization_type", R"(must be "L1" or "L2".)");
  const UpdateRule rule = rule_of(config);
  const auto require_fraction = [&](float value, const char* field) {
    config.require(value >= 0 && value < 1, field, "must be from 0 to below 1.");
  };
  if (rule >= UpdateRule::Adam) require_fraction(config->momentum2(), "momentum2");
  if (rule == UpdateRule::RmsProp) require_fraction(config->rms_decay(), "rms_decay");
  require_fraction(config->ema_decay(), "ema_decay");
  if (rule >= UpdateRule::AdaDelta) require_fraction(config->momentum(), "momentum");
  if (rule == UpdateRule::AdaGrad || rule == UpdateRule::RmsProp) {
    config.require(config->momentum() == 0, "momentum",
                   "has no part in this solver type. Remove it.");
  }
  config.require(rule < UpdateRule::AdaGrad || config->delta() > 0, "delta", "must be above 0.");
  config.require(config->max_grad_norm() >= 0, "max_grad_norm", "must be above 0, or 0 for none.");
  update = {
      .rule = rule,
      .momentum = config->momentum(),
      .square_momentum = rule == UpdateRule::RmsProp ? config->rms_decay() : config->momentum2(),
      .delta = config->delta(),
      .weight_decay = config->weight_decay(),
      .l1_decay = decay == "L1",
      .gradient_scale = 1 / static_cast<float>(config->iter_size()),
      .clip_norm = config->clip_gradients(),
      .max_grad_norm = config->max_grad_norm(),
      .average_decay = config->ema_decay(),
      .local_rate = local_rate_of(config),
      .trust = config->larc_eta(),
      .keep_step = config->snapshot_diff()};
}

std::string_view OptimizerSettings::type_name() const {
  return kRuleNames[static_cast<std::size_t>(update.rule)];
}

HistoryForm OptimizerSettings::history_form() const {
  return {update.histories(), update.rule <= UpdateRule::Nesterov};
}

OptimizerState<LazyTensors> OptimizerSettings::outline_state(const Net& net) const {
  OptimizerState<LazyTensors> state;
  state.histories.assign(update.histories(),
                         finite_tensors(net, parameters_with_history(net), nullptr));
  if (update.average_decay > 0)
    state.average = finite_tensors(net, parameters_with_average(net), nullptr);
  return state;
}

Optimizer::Optimizer(const OptimizerSettings& settings, Net& net)
    : settings_(settings),
      net_(net),
      parameters_(net.parameters()),
      executor_(net.executor()),
      histories_(placeholder(history_floats() * Index{sizeof(float)})),
      multipliers_(placeholder(multiplier_floats() * Index{sizeof(float)})),
      average_(placeholder(parameters_.mutable_floats() * Index{sizeof(float)})) {
  settings_.update.scales_loss = executor_.precision() == Precision::Fp16;
  net.set_updater(*this);
}

void Optimizer::allocate() {
  histories_ = executor_.allocate_zeros(history_floats() * Index{sizeof(float)});
  if (averages())
    average_ = executor_.allocate_zeros(parameters_.mutable_floats() * Index{sizeof(float)});
  executor_.upload(loss_scale(), std::array{AdjustLossScale::kFirst});
  multipliers_ = executor_.allocate_zeros(multiplier_floats() * Index{sizeof(float)});
  for (const Parameter* own : parameters_in(parameters_, 0, parameters_.trainable_floats())) {
    std::vector<float> pairs;
    for (Index block = 0; block < own->held_count() / kParameterBlock; ++block)
      pairs.insert(pairs.end(), {own->spec.lr_mult(), own->spec.decay_mult()});
    executor_.upload(multipliers(own->offset), pairs);
  }
}

Index Optimizer::multiplier_floats() const {
  return 2 * parameters_.trainable_floats() / kParameterBlock;
}

float* Optimizer::multipliers(Index offset) const {
  return elements<float>(multipliers_) + 2 * offset / kParameterBlock;
}

std::vector<float*> Optimizer::arenas() const {
  return {history(0), history(1), elements<float>(average_)};
}

Index Optimizer::history_floats() const {
  return settings_.update.histories() * parameters_.trainable_floats() +
         AdjustLossScale::kStateFloats;
}

Index Optimizer::bytes() const {
  return (history_floats() + multiplier_floats() +
          (averages() ? parameters_.mutable_floats() : 0)) *
         Index{sizeof(float)};
}

float* Optimizer::history(int which) const {
  return elements<float>(histories_) + which * parameters_.trainable_floats();
}

int Optimizer::skipped_updates() const {
  return static_cast<int>(
      executor_.download(loss_scale() + AdjustLossScale::kSkippedUpdates, 1)[0]);
}

// The norms of sharded parameters take a collective, which is best done once for all of them.
bool Optimizer::works_by_parts() const {
  const bool has_local_rates = settings_.update.local_rate != LocalRate::None;
  return !settings_.update.needs_norm() && !(has_local_rates && parameters_.has_shares());
}

Value Optimizer::seed(Graph& graph) const {
  return settings_.update.scales_loss ? graph.external(loss_scale(), {}) : graph.scalar(1);
}

Values Optimizer::updated_weights(Graph& graph, Index first, Index end) const {
  Values arrays;
  for (const WeightRun& run : parameters_.runs(first, end)) {
    std::ranges::copy(weights_of(graph, run), std::back_inserter(arrays));
    if (run.sharded != nullptr)
      std::ranges::copy(parameters_.whole_copies(graph, *run.sharded), std::back_inserter(arrays));
  }
  return arrays;
}

ShardedArrays Optimizer::gradients_of(Graph& graph, const Parameters& parameters) const {
  return arrays_of(graph, parameters,
                   [&](const Parameter& own) { return parameters_.gradients() + own.offset; });
}

// Adds the norms that clipping and the loss scale need, which are those of all gradients.
UpdateFactorArrays Optimizer::add_norms(Graph& graph, Parameters parameters) const {
  const UpdateSettings& settings = settings_.update;
  if (!settings.needs_norm()) return {};
  ShardedArrays all;
  for (const WeightRun& run : parameters_.runs(0, parameters_.trainable_floats())) {
    (run.sharded != nullptr ? all.shares : all.whole)
        .push_back(graph.external(parameters_.gradients() + run.offset, {run.floats}));
  }
  const Value squared_norm = sum(squared_norms(all));
  if (settings.scales_loss) {
    adjust_loss_scale(
        {graph.external(loss_scale(), {AdjustLossScale::kStateFloats}),
         graph.external(&executor_.scalars()->factors.unscale, {UpdateFactors::kFloats}),
         graph.external(net_.metrics() + StepMetrics::kScaleAfterSkip, {})},
        squared_norm, settings);
  }
  const auto is_frozen = [](const Parameter* own) { return !is_trained(*own); };
  const bool is_part = std::erase_if(parameters, is_frozen) > 0 && !parameters.empty();
  return {.squared_norm = squared_norm,
          .trained_squared_norm = is_part && settings.max_grad_norm > 0
                                      ? sum(squared_norms(gradients_of(graph, parameters)))
                                      : squared_norm};
}

// For each parameter, |weights| / |gradient|, or 0.
Value Optimizer::norm_ratios(Graph& graph, const Parameters& parameters) const {
  const auto own_weights = [&](const Parameter& own) {
    return parameters_.runs(own.offset, own.offset + own.held_count()).front().weights;
  };
  const Value of_weights = squared_norms(arrays_of(graph, parameters, own_weights));
  const Value of_gradients = squared_norms(gradients_of(graph, parameters));
  return where(of_gradients, sqrt(of_weights / of_gradients), 0);
}

void Optimizer::add_update(Graph& graph, Index first, Index end) const {
  const Parameters parameters = parameters_in(parameters_, first, end);
  if (parameters.empty()) return;
  UpdateFactorArrays factors = add_norms(graph, parameters);
  const Value ratios =
      settings_.update.local_rate != LocalRate::None ? norm_ratios(graph, parameters) : Value();
  for (const WeightRun& run : parameters_.runs(first, end)) {
    const auto part = [&](float* arena) {
      return graph.external(arena + run.offset, {run.floats});
    };
    const Values weights = weights_of(graph, run);
    factors.multipliers =
        graph.external(multipliers(run.offset), {run.floats / kParameterBlock, 2});
    if (ratios)
      factors.norm_ratios = take(ratios, 0, parameter_of_each_block(graph, parameters, run));
    update_weights({weights.front(), part(parameters_.gradients()), part(history(0)),
                    part(history(settings_.update.histories() - 1)), weights.back()},
                   factors, settings_.update);
    if (run.sharded == nullptr) continue;
    for (const Value whole : parameters_.whole_copies(graph, *run.sharded)) {
      gather_shares_in_place(whole, "the updated weights");
      graph.nodes.back().stream_id = StreamId::Background;
    }
  }
}

void Optimizer::add_ending(Graph& graph) const {
  if (!averages()) return;
  for (const WeightRun& run : parameters_.runs(0, parameters_.mutable_floats())) {
    average_weights(graph.external(run.weights, {run.floats}),
                    graph.external(elements<float>(average_) + run.offset, {run.floats}));
  }
}

PassScalars Optimizer::scalars(int iteration, float rate) const {
  return {.rate = rate,
          .iteration = iteration,
          .factors = settings_.update.factors(iteration + 1 - skipped_before_resume_)};
}

void Optimizer::check_loss_scale() {
  if (!settings_.update.scales_loss ||
      executor_.download(loss_scale(), 1)[0] > 1 / AdjustLossScale::kLargest)
    return;
  fail(
      "the gradients are not finite at any loss scale, so no weight changes. Use precision: BF16, "
      "or find their source with debug_info: true.");
}

void Optimizer::restart_average() {
  if (averages()) parameters_.copy_weights_to(elements<float>(average_));
}

void Optimizer::with_average(const std::function<void()>& body) {
  if (!averages()) return body();
  // A test net may update running statistics, which must not change their average.
  std::map<float*, std::vector<float>> statistics;
  for (const Parameter& parameter : parameters_.all()) {
    if (parameter.request.role != ParameterRole::Statistic) continue;
    float* const address = elements<float>(average_) + parameter.offset;
    statistics[address] = executor_.download(address, parameter.request.shape.count());
  }
  parameters_.while_swapped(elements<float>(average_), body);
  for (const auto& [address, values] : statistics) executor_.upload(address, values);
}

// Each rank has been given its own shares.
void Optimizer::broadcast() {
  const auto send = [&](float* arena, Index end) {
    const std::vector<WeightRun> runs = parameters_.runs(0, end);
    if (!runs.empty() && runs.back().sharded == nullptr)
      executor_.broadcast(arena + runs.back().offset, runs.back().floats * Index{sizeof(float)});
  };
  for (int i = 0; i < settings_.update.histories(); ++i)
    send(history(i), parameters_.trainable_floats());
  if (averages()) send(elements<float>(average_), parameters_.mutable_floats());
  executor_.broadcast(loss_scale(), AdjustLossScale::kStateFloats * Index{sizeof(float)});
  skipped_before_resume_ = skipped_updates();
}

void Optimizer::restart() {
  executor_.compute().clear(history(0), (loss_scale() - history(0)) * Index{sizeof(float)});
  restart_average();
}

OptimizerState<LazyTensors> Optimizer::save(proto::SolverState& header) const {
  if (settings_.update.scales_loss) {
    for (const float number : executor_.download(loss_scale(), kLossScaleFloats))
      header.add_loss_scale(number);
  }
  if (const int skipped = skipped_updates(); skipped > 0) header.set_skipped_updates(skipped);
  OptimizerState<LazyTensors> state;
  for (int i = 0; i < settings_.update.histories(); ++i)
    state.histories.push_back(finite_tensors(net_, parameters_with_history(net_), history(i)));
  if (averages())
    state.average = finite_tensors(net_, parameters_with_average(net_), elements<float>(average_));
  return state;
}

void Optimizer::restore_tensor(const ParameterUse& use, const std::string& name,
                               const StoredTensor& tensor, float* arena) {
  // Layers that share a parameter may see it in different shapes.
  if (tensor.shape.count() != use.shape.count()) {
    fail("its \"{}\" is {}, but the net's is {}. Resume with the net that wrote it.", name,
         tensor.shape, use.shape);
  }
  parameters_.write_pieces(use, arena, tensor.source);
}

void Optimizer::restore(const proto::SolverState& header,
                        const OptimizerState<StoredTensors>& stored) {
  std::set<std::string> newly_trained;
  for (const auto& [name, use] : parameters_with_history(net_)) {
    for (int i = 0; i < settings_.update.histories(); ++i) {
      if (stored.histories[i].contains(name)) {
        restore_tensor(use, name, stored.histories[i].at(name), history(i));
      } else {
        newly_trained.insert(name);
      }
    }
  }
  LOG_IF(INFO, !newly_trained.empty())
      << fmt::format("Starting with zero history, since the snapshot has none: {}",
                     fmt::join(newly_trained, ", "));

  if (header.loss_scale_size() == kLossScaleFloats)
    executor_.upload(loss_scale(), {header.loss_scale().data(), kLossScaleFloats});
  executor_.upload(loss_scale() + AdjustLossScale::kSkippedUpdates,
                   std::array{static_cast<float>(header.skipped_updates())});

  if (!averages() || !stored.average) return;
  for (const auto& [name, use] : parameters_with_average(net_)) {
    if (stored.average->contains(name))
      restore_tensor(use, name, stored.average->at(name), elements<float>(average_));
  }
}

}  // namespace lockstep::inline solver
