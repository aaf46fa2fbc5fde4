// How a solver is made: its seed, nets and first weights.
#include <fmt/ranges.h>
#include <glog/logging.h>

#include <random>

#include "core/text.h"
#include "net/class_names.h"
#include "net/weight_checks.h"
#include "solver/log_lines.h"
#include "solver/solver.h"

namespace lockstep::inline solver {
namespace {

void check_outputs_differ(const std::vector<Net*>& nets) {
  std::set<std::pair<std::filesystem::path, std::string>> datasets;
  for (const Net* net : nets) {
    for (const Sink& sink : net->outline().sinks) {
      const auto file = std::filesystem::absolute(sink.file).lexically_normal();
      if (datasets.emplace(file, sink.dataset).second) continue;
      fail("{}: another layer or phase writes {} too. Give each a file_name of its own.",
           net->description().layers[sink.layer].place(), sink.file);
    }
  }
}

// Caffe takes a missing gamma to be 0, and so stops learning in the middle of a run.
void require_gamma(const SolverConfig& config) {
  const std::string& policy = config->lr_policy();
  const bool uses_gamma = policy == "step" || policy == "exp" ||
                          (policy == "multistep" && config->stepvalue_size() > 0);
  config.require(!uses_gamma || config->has_gamma(), "lr_policy",
                 fmt::format("\"{}\" needs a gamma, or the rate would drop to 0.", policy));
}

}  // namespace

Solver::TestNet::TestNet(TestPlan plan, Solver& solver)
    : net(std::move(plan.net), solver.net_settings(false, !plan.iterations), solver.executor_,
          solver.world_, &solver.net_),
      iterations(plan.iterations) {}

Solver::Solver(SolverConfig config, const Context& context, SolverOptions options)
    : config_(std::move(config)),
      options_(std::move(options)),
      context_(context),
      world_(context.world),
      schedule_(config_),
      optimizer_settings_(config_),
      checkpoints_(config_),
      resumed_(find_state_to_resume()),
      seed_(choose_seed()),
      description_(config_.training_net(options_.train_state)),
      executor_(*context.device, context.world,
                precision_for(config_.fields(), description_, *context.device),
                config_->deterministic()),
      net_(std::move(description_), net_settings(true, false), executor_, world_),
      optimizer_(optimizer_settings_, net_, executor_),
      monitor_(context, net_, options_.log_dir, options_.trace),
      reports_(net_, executor_),
      progress_(world_.is_root() ? ProgressLine::Output::Terminal : ProgressLine::Output::None,
                training_progress_text) {
  log_training_setup(net_, world_.size(), config_->iter_size(), config_->max_iter());
  require_gamma(config_);
  log_likely_mistakes(config_, net_);
  LOG_IF(WARNING, !plans_snapshots())
      << "This run will save nothing. Set snapshot, snapshot_minutes or snapshot_after_train.";
  for (TestPlan& plan : config_.test_plans()) {
    const TestNet& test = test_nets_.emplace_back(std::move(plan), *this);
    log_test_setup(static_cast<int>(test_nets_.size()) - 1, test.net, test.iterations);
    if (test.iterations || test.net.epoch_size()) continue;
    if (config_->test_net_size() + config_->test_net_param_size() > 0) {
      fail("{}: this test net reads no data set, so the solver must give its test_iter.",
           test.net.description().file);
    }
    // Caffe tests nothing without test_iter, so its solvers may have a test_interval to spare.
    LOG(WARNING) << "Not testing: a net without a data set needs test_iter.";
    test_nets_.pop_back();
  }
  check_outputs_differ(all_nets());
  for (Net* net : all_nets()) {
    if (!net->outline().states.empty()) net->workbench();  // It carries them between programs.
  }

  plan_memory();

  // No snapshot holds the layers that only a test net has.
  const auto has_own_weights = [](const TestNet& test) {
    return test.net.parameters().floats() > 0;
  };
  if (!resumed_ || std::ranges::any_of(test_nets_, has_own_weights)) load_given_weights();
  if (const auto stored = std::exchange(resumed_, std::nullopt)) {
    restore(*stored, options_.resume);
  } else {
    // Fillers agree everywhere, but for the last bit of a logarithm on another processor.
    net_.broadcast_weights();
    optimizer_.restart_average();
  }
  log_classes(net_);
  for (TestNet& test : test_nets_) label_for_test(test.net, net_);
}

void Solver::prepare_weights() {
  if (iteration_ == 0) {
    prepare_weights_for_training(net_, world_);
    optimizer_.restart_average();
  }
  // A test net is refused before the training that would lead up to its test. Until a step has a
  // test, a script is free to fill it.
  const int interval = config_->test_interval();
  const bool tests_at_start =
      iteration_ == 0 && (config_->test_initialization() || end_of_step_ == 0);
  if (!tests_at_start && end_of_step_ < interval) return;
  for (TestNet& test : test_nets_) prepare_test_net(test.net, net_);
}

std::vector<Net*> Solver::test_nets() {
  std::vector<Net*> nets;
  for (TestNet& test : test_nets_) nets.push_back(&test.net);
  return nets;
}

std::vector<Net*> Solver::all_nets() {
  std::vector<Net*> nets = test_nets();
  nets.insert(nets.begin(), &net_);
  return nets;
}

std::optional<std::uint64_t> Solver::known_seed(const proto::SolverState& resumed) const {
  const std::optional<std::uint64_t> stored =
      resumed.has_random_seed() ? std::optional(resumed.random_seed()) : std::nullopt;
  if (config_->random_seed() < 0) return stored;
  LOG_IF(WARNING, stored && resumed.random_seed() != config_->random_seed())
      << "The snapshot's seed was " << *stored << ", so the run goes on differently.";
  return config_->random_seed();
}

std::uint64_t Solver::choose_seed() {
  std::uint64_t seed =
      known_seed(resumed_ ? resumed_->state : proto::SolverState::default_instance())
          .value_or(std::random_device()());
  world_.broadcast(std::as_writable_bytes(std::span(&seed, 1)));
  LOG(INFO) << "Random seed: " << seed;
  return seed;
}

NetSettings Solver::net_settings(bool training, bool whole_epochs) const {
  NetSettings settings = config_.net_settings(context_, training, options_.net);
  settings.key = {seed_};
  settings.whole_epochs = whole_epochs;
  return settings;
}

std::vector<std::string> Solver::given_weights() const {
  if (!options_.weights.empty()) return options_.weights;
  return comma_list(fmt::format("{}", fmt::join(config_->weights(), ",")));
}

void Solver::load_given_weights() {
  for (const std::string& path : given_weights()) {
    log_loaded_layers(path, load_weights(path, all_nets()));
    require_same_weights(world_, path);
  }
}

}  // namespace lockstep::inline solver
