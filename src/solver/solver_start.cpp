// How a solver is made: its seed, nets and first weights.
#include <fmt/ranges.h>
#include <glog/logging.h>

#include <random>

#include "core/text.h"
#include "net/class_names.h"
#include "net/weight_checks.h"
#include "net/weight_file.h"
#include "solver/log_lines.h"
#include "solver/solver.h"

namespace lockstep::inline solver {
namespace {

void check_outputs_differ(const std::vector<Net*>& nets) {
  std::set<std::pair<std::filesystem::path, std::string>> datasets;
  for (const Net* net : nets) {
    for (const Sink& sink : net->info().forward().sinks) {
      const auto file = std::filesystem::absolute(sink.file).lexically_normal();
      if (datasets.emplace(file, sink.dataset).second) continue;
      fail("{}: another layer or phase writes {} too. Give each a file_name of its own.",
           net->description().layers[sink.layer].place(), sink.file);
    }
  }
}

}  // namespace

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
      net_(config_.training_net(options_.train_state), context,
           config_.net_setup(world_.size(), proto::TRAIN, base_setup())),
      optimizer_(optimizer_settings_, net_),
      monitor_(context, runner_, options_.log_dir, options_.trace),
      progress_(world_.is_root() ? ProgressLine::Output::Terminal : ProgressLine::Output::None,
                training_progress_text) {
  log_training_setup(net_, world_.size(), config_->iter_size(), config_->max_iter());
  schedule_.require_gamma();
  log_likely_mistakes(config_, net_);
  LOG_IF(WARNING, !plans_snapshots())
      << "This run will save nothing. Set snapshot, snapshot_minutes or snapshot_after_train.";
  test_nets_ = plan_test_nets(config_, context, base_setup(), net_);
  check_outputs_differ(all_nets());

  plan_memory();
  for (Net* net : all_nets()) net->initialize();
  optimizer_.allocate();

  // No snapshot holds the layers that only a test net has.
  const auto has_own_weights = [](const TestNet& test) {
    return test.net.parameters().weight_bytes() > 0;
  };
  if (!resumed_ || std::ranges::any_of(test_nets_, has_own_weights))
    load_weight_files(given_weights());
  if (const auto stored = std::exchange(resumed_, std::nullopt)) {
    restore(*stored, options_.resume);
  } else {
    // Fillers agree everywhere, but for the last bit of a logarithm on another processor.
    net_.parameters().broadcast();
    optimizer_.restart_average();
  }
  log_classes(net_);
  for (TestNet& test : test_nets_) label_for_test(test.net, net_);
}

void Solver::prepare_weights() {
  net_.parameters().gather();
  if (iteration_ == 0) {
    prepare_weights_for_training(net_, world_);
    optimizer_.restart_average();
  }
  // A test net is refused before the training that would lead up to its test. Until a step has a
  // test, a script is free to fill it.
  const int interval = config_->test_interval();
  const bool tests_at_start =
      iteration_ == 0 && (config_->test_initialization() || end_of_step_ == 0);
  const bool tests_at_end = config_->test_after_train() && end_of_step_ >= config_->max_iter();
  if (!tests_at_start && !tests_at_end && end_of_step_ < interval) return;
  for (TestNet& test : test_nets_) prepare_test_net(test.net, net_);
}

std::vector<NetRunner*> Solver::runners() {
  std::vector<NetRunner*> all{&runner_};
  for (TestNet& test : test_nets_) all.push_back(&test.runner);
  return all;
}

std::vector<Net*> Solver::all_nets() {
  std::vector<Net*> nets = nets_of(test_nets_);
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
      known_seed(resumed_ ? resumed_->header : proto::SolverState::default_instance())
          .value_or(std::random_device()());
  world_.broadcast(std::as_writable_bytes(std::span(&seed, 1)));
  LOG(INFO) << "Random seed: " << seed;
  return seed;
}

std::vector<std::string> Solver::given_weights() const {
  if (!options_.weights.empty()) return options_.weights;
  return comma_list(fmt::format("{}", fmt::join(config_->weights(), ",")));
}

void Solver::load_weight_files(const std::vector<std::string>& paths) {
  base_files_.clear();
  for (const std::string& path : paths) {
    log_loaded_layers(path, load_weights(path, all_nets()));
    require_same_weights(world_, path);
    if (!net_.parameters().mark_base()) continue;
    const std::string snapshots = std::filesystem::weakly_canonical(
        std::filesystem::absolute(config_.snapshot_prefix() + "_iter_"));
    if (std::filesystem::canonical(path).string().starts_with(snapshots)) {
      fail(
          "the adapters' snapshots need {}, which they might replace or remove. Give them another "
          "snapshot_prefix.",
          path);
    }
    base_files_.emplace_back().set_path(std::filesystem::absolute(path));
    base_files_.back().set_checksum(weights_checksum(path));
  }
}

// The solver's own files come first, so that a base can move. An adapter among them may be gone.
void Solver::load_base(const StoredState& stored) {
  const auto& wanted = stored.header.base();
  std::vector<std::string> paths;
  for (const auto& file : wanted) paths.push_back(file.path());
  const std::string remedy = fmt::format(
      "{} has only the adapters of {}. Name those weights, unchanged, in the solver's `weights`",
      stored.path, fmt::join(paths, " and "));
  std::vector<std::string> given = given_weights();
  std::erase_if(given, [](const std::string& path) { return !std::filesystem::exists(path); });
  at(remedy, [&] { load_weight_files(given.empty() ? paths : given); });
  constexpr auto kChecksum = &proto::SolverState::BaseFile::checksum;
  if (!std::ranges::equal(base_files_, wanted, {}, kChecksum, kChecksum)) fail("{}.", remedy);
}

}  // namespace lockstep::inline solver
