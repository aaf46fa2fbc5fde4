// The loop. solver_start.cpp makes a solver, solver_state.cpp saves and restores it, and
// solver_stop.cpp ends it early.
#include "solver/solver.h"

#include <glog/logging.h>

#include <cmath>
#include <numeric>

#include "core/progress_tracker.h"
#include "solver/log_lines.h"

namespace lockstep::inline solver {

bool Solver::solve() {
  LOG(INFO) << "Solving " << net_.description().options.name();
  LOG(INFO) << "Learning Rate Policy: " << config_->lr_policy();
  LOG_IF(WARNING, iteration_ > config_->max_iter()) << fmt::format(
      "The snapshot is of iteration {}, past the max_iter of {}, so there is nothing to train.",
      iteration_, config_->max_iter());
  with_input_guards([&] {
    train(config_->max_iter() - iteration_);
    if (votes_.stop) return;
    if (config_->snapshot_after_train() && saved_iteration_ != iteration_) start_snapshot();
    conclude();
  });
  meet_requests();
  if (!votes_.stop) world_.barrier();  // No rank leaves before the snapshot is whole.
  LOG_IF(INFO, votes_.stop) << fmt::format(
      "Stopped on request after {} of {} iterations{}", iteration_, config_->max_iter(),
      iteration_ >= config_->max_iter() ? ", with only the last test left" : "");
  if (const std::optional<std::string> best = checkpoints_.best_weights())
    LOG(INFO) << "The snapshot that tested best is " << *best;
  LOG(INFO) << (votes_.stop ? "Optimization stopped early." : "Optimization Done.");
  return !votes_.stop;
}

std::optional<std::string> Solver::final_weights() const {
  const std::optional<std::string> best = checkpoints_.best_weights();
  return best ? best : checkpoints_.newest_weights();
}

void Solver::conclude() {
  drop_bookmarks();
  const std::vector<float> losses = recent_losses_;
  bookmarks_.try_emplace(&runner_, runner_);
  statistics_.save();
  if (is_due(config_->display())) {
    record_loss(iteration_, runner_.enqueue_iteration({})());
    LOG(INFO) << fmt::format("Iteration {}, loss = {:g}", iteration_, smoothed_loss_);
    if (!config_->record_each_iteration())
      monitor_.report(iteration_, {{"train/loss", smoothed_loss_}});
  }
  if (is_due(config_->test_interval()) || config_->test_after_train()) test_all();
  // These passes are no part of the run that a snapshot continues.
  return_to_bookmarks();
  recent_losses_ = losses;
}

void Solver::step(int iterations) {
  with_input_guards([&] { train(iterations); });
  meet_requests();
}

void Solver::train(int iterations) {
  if (iterations > 0) schedule_.require_max_iter();
  pending_.clear();  // An exception may have ended the last step.
  votes_ = {};
  if (exchange_requests()) return;
  if (iterations > 0) drop_bookmarks();
  reported_ = iteration_;
  if (iteration_ == 0 || iteration_ != end_of_step_) {  // Short steps in a row share their rate.
    displayed_iteration_ = iteration_;
    displayed_at_ = Clock::now();
  }
  end_of_step_ = iteration_ + iterations;
  prepare_weights();
  monitor_.start({checkpoints_.run(), parent_run_, iteration_}, end_of_step_);
  while (iteration_ < end_of_step_ && !votes_.stop) iterate();
  take_all_metrics();
  monitor_.finish_trace();
  runner_.loader().report_skipped();
  BlockingScope::set_iteration(-1);
}

void Solver::iterate() {
  BlockingScope::set_iteration(iteration_);
  if (is_due(config_->test_interval()) && (iteration_ > 0 || config_->test_initialization()))
    monitor_.pause([&] { test_all(); });
  if (votes_.stop) return return_to_bookmarks();  // The resumed run then does the tests whole.
  const float rate = schedule_.rate(iteration_);
  // A single pass over a data set changes nothing until it has its batch.
  if (net_.info().accumulates()) statistics_.save();
  if (net_.info().accumulates() || runner_.varies()) bookmarks_.try_emplace(&runner_, runner_);
  enqueue_iteration(rate);
  drop_bookmarks();
  // Before the metrics are checked, since these lines are how one finds the source of a NaN.
  if (debugs() && is_due(config_->display()) && world_.is_root()) {
    progress_.erase();
    log_debug_info(net_, runner_.last_program());
  }
  if (pending_.size() > 1) take_metrics();
  constexpr int kSilentInterval = 100;
  if (is_due(config_->display() > 0 ? config_->display() : kSilentInterval))
    display(take_metrics(), rate);
  monitor_.end_iteration(iteration_);

  ++iteration_;
  if (is_due(config_->snapshot()) || votes_.snapshot) monitor_.pause([&] { start_snapshot(); });
  checkpoints_.check();
  progress_.update(iteration_, config_->max_iter(), runner_.cursor().batch * config_->iter_size());
}

ProgramKey Solver::update_key() const {
  ProgramKey key{.mode = Mode::Update};
  for (int top = 0; debugs() && top < std::ssize(net_.info().tops); ++top) {
    key.kept.insert(top);
    key.kept_gradients.insert(top);
  }
  return key;
}

void Solver::enqueue_iteration(float rate) {
  MicroStep pass{.scalars = optimizer_.scalars(iteration_, rate),
                 .timeline = timeline_ = monitor_.begin_iteration(iteration_),
                 .is_alike_on_all_ranks = !runner_.varies()};
  const StopVotes own = own_votes();
  pass.scalars.requests = {own.snapshot ? 1.0F : 0.0F, own.stop ? 1.0F : 0.0F};
  // A script may look at the blobs of a step's last iteration.
  pending_.push_back(runner_.enqueue_iteration(update_key(), pass, iteration_ + 1 == end_of_step_));
  timeline_ = nullptr;
}

StepMetrics Solver::take_metrics() {
  const PendingMetrics oldest = std::move(pending_.front());
  pending_.pop_front();
  StepMetrics metrics = oldest();
  if (const float scale = metrics.scale_after_skip(); scale > 0) {
    progress_.erase();
    LOG(INFO) << fmt::format(
        "Skipped the update of iteration {}, since a gradient overflowed. The loss scale is now {}",
        reported_, scale);
  }
  const int iteration = reported_++;
  record_loss(iteration, metrics);
  if (config_->record_each_iteration()) {
    monitor_.record(iteration, {{"train/loss", recent_losses_.back()},
                                {"train/rate", schedule_.rate(iteration)}});
  }
  votes_.snapshot |= metrics.wants_snapshot();
  votes_.stop |= metrics.wants_stop();
  return metrics;
}

void Solver::take_all_metrics() {
  progress_.erase();
  while (!pending_.empty()) take_metrics();
}

void Solver::record_loss(int iteration, const StepMetrics& metrics) {
  const float loss = metrics.loss() / static_cast<float>(config_->iter_size());
  if (!std::isfinite(loss)) {
    fail("the loss is {} in iteration {}. {}", std::isnan(loss) ? "NaN" : "infinite", iteration,
         iteration == 0 ? "Check the data, the fillers and the weights."
                        : "Lower base_lr or set clip_gradients, and check the data.");
  }
  recent_losses_.push_back(loss);
  if (std::ssize(recent_losses_) > config_->average_loss())
    recent_losses_.erase(recent_losses_.begin(), recent_losses_.end() - config_->average_loss());
  smoothed_loss_ =
      static_cast<float>(std::reduce(recent_losses_.begin(), recent_losses_.end(), 0.0) /
                         static_cast<double>(recent_losses_.size()));
  if (options_.on_loss) options_.on_loss(iteration, smoothed_loss_);
}

void Solver::display(const StepMetrics& metrics, float rate) {
  progress_.erase();
  optimizer_.check_loss_scale();
  if (world_.is_root() && config_->display() > 0) {
    const auto now = Clock::now();
    const double seconds =
        std::chrono::duration<double>(now - std::exchange(displayed_at_, now)).count();
    const int iterations = iteration_ - std::exchange(displayed_iteration_, iteration_);
    LOG(INFO) << fmt::format("Iteration {} ({:g} iter/s, {:g}s/{} iters), loss = {:g}", iteration_,
                             iterations / seconds, seconds, config_->display(), smoothed_loss_);
    log_outputs("Train", net_, runner_.last_program().outputs(metrics));
    LOG(INFO) << fmt::format("Iteration {}, lr = {:g}", iteration_, rate);
  }
  const Metrics curves{{"train/loss", smoothed_loss_}, {"train/rate", rate}};
  monitor_.report(iteration_, config_->record_each_iteration() ? Metrics() : curves);
}

void Solver::test_all() {
  take_all_metrics();
  for (TestNet& test : test_nets_) bookmarks_.try_emplace(&test.runner, test.runner);
  for (int number = 0; TestNet & test : test_nets_) {
    if (votes_.stop) break;
    LOG(INFO) << fmt::format("Iteration {}, Testing net (#{})", iteration_, number);
    Evaluation result;
    optimizer_.with_average([&] {
      if (!config_->sync_batch_norm()) net_.parameters().broadcast();
      result = evaluate(test.runner, test.iterations,
                        [&](int, const auto&) { return !exchange_requests(); });
    });
    LOG_IF(INFO, votes_.stop) << "Test interrupted.";
    if (votes_.stop) break;
    LOG_IF(INFO, config_->test_compute_loss()) << fmt::format("Test loss: {:g}", result.loss);
    log_outputs("Test", test.net, result.outputs);
    monitor_.report_test(iteration_, number, result);
    if (number == 0) checkpoints_.note_test(iteration_, score_of(result, test.net));
    if (options_.on_test) options_.on_test(iteration_, number, result);
    ++number;
  }
}

}  // namespace lockstep::inline solver
