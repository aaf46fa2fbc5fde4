// The loop. solver_start.cpp makes a solver, solver_state.cpp saves and restores it, and
// solver_stop.cpp ends it early.
#include "solver/solver.h"

#include <glog/logging.h>

#include <cmath>
#include <numeric>

#include "core/progress_tracker.h"
#include "net/report.h"
#include "net/workbench.h"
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
    if (asked_.stop) return;
    if (config_->snapshot_after_train() && saved_iteration_ != iteration_) start_snapshot();
    conclude();
  });
  meet_requests();
  if (!asked_.stop) world_.barrier();  // No rank leaves before the snapshot is whole.
  LOG_IF(INFO, asked_.stop) << fmt::format(
      "Stopped on request after {} of {} iterations{}", iteration_, config_->max_iter(),
      iteration_ >= config_->max_iter() ? ", with only the last test left" : "");
  LOG(INFO) << (asked_.stop ? "Optimization stopped early." : "Optimization Done.");
  return !asked_.stop;
}

void Solver::conclude() {
  drop_bookmarks();
  const std::vector<float> losses = recent_losses_;
  bookmarks_.try_emplace(&net_, net_);
  statistics_.save();
  if (is_due(config_->display())) {
    net_.forward_iteration();
    record_loss(iteration_, net_.read_report(), config_->iter_size());
    LOG(INFO) << fmt::format("Iteration {}, loss = {:g}", iteration_, smoothed_loss_);
    monitor_.report(iteration_, {{"train/loss", smoothed_loss_}});
  }
  if (is_due(config_->test_interval())) test_all();
  // These passes are no part of the run that a snapshot continues.
  return_to_bookmarks();
  recent_losses_ = losses;
}

void Solver::step(int iterations) {
  with_input_guards([&] { train(iterations); });
  meet_requests();
}

void Solver::train(int iterations) {
  while (reports_.size() > 0) reports_.pop();  // Those of a step that an exception ended.
  asked_ = {};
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
  while (iteration_ < end_of_step_ && !asked_.stop) iterate();
  take_all_reports();
  monitor_.finish_trace();
  net_.data().report_skipped();
  BlockingScope::set_iteration(-1);
}

void Solver::iterate() {
  BlockingScope::set_iteration(iteration_);
  if (is_due(config_->test_interval()) && (iteration_ > 0 || config_->test_initialization()))
    monitor_.pause([&] { test_all(); });
  if (asked_.stop) return return_to_bookmarks();  // The resumed run then does the tests whole.
  const float rate = schedule_.rate(iteration_);
  // A single pass over a data set changes nothing until it has its batch.
  if (config_->iter_size() > 1) statistics_.save();
  if (config_->iter_size() > 1 || net_.varies()) bookmarks_.try_emplace(&net_, net_);
  run_passes(rate);
  drop_bookmarks();
  // Before the report is checked, since these lines are how one finds the source of a NaN.
  if (debugs() && is_due(config_->display()) && world_.is_root()) {
    progress_.erase();
    log_debug_info(net_, *program_);
  }
  reports_.push();
  if (reports_.size() == ReportQueue::kCapacity) take_report();
  constexpr int kSilentInterval = 100;
  if (is_due(config_->display() > 0 ? config_->display() : kSilentInterval))
    display(take_report(), rate);
  monitor_.end_iteration(iteration_);

  ++iteration_;
  if (is_due(config_->snapshot()) || asked_.snapshot) monitor_.pause([&] { start_snapshot(); });
  checkpoints_.check();
  progress_.update(iteration_, config_->max_iter(), net_.cursor().batch * config_->iter_size());
}

void Solver::run_passes(float rate) {
  MicroStep pass{.scalars = optimizer_.scalars(iteration_, rate),
                 .timeline = timeline_ = monitor_.begin_iteration(iteration_),
                 .is_alike_on_all_ranks = !net_.varies()};
  const Asked own = own_requests();
  pass.scalars.requests = {own.snapshot ? 1.0F : 0.0F, own.stop ? 1.0F : 0.0F};
  const Request request = net_.begin_iteration({.work = Work::Update, .keeps_all = debugs()});
  for (int i = 0; i < config_->iter_size(); ++i) {
    if (!program_ || net_.varies()) {
      program_.reset();
      program_ = net_.compile_next(request);
    }
    pass.first = i == 0;
    pass.last = i == config_->iter_size() - 1;
    if (options_.recalls_blobs && pass.last && iteration_ + 1 == end_of_step_)
      net_.workbench().keep_next_weights();
    net_.run(*program_, pass);
  }
  timeline_ = nullptr;
}

std::span<const float> Solver::take_report() {
  const std::span<const float> report = reports_.pop();
  if (const float scale = report[report::kScaleAfterSkip]; scale > 0) {
    progress_.erase();
    LOG(INFO) << fmt::format(
        "Skipped the update of iteration {}, since a gradient overflowed. The loss scale is now {}",
        reported_, scale);
  }
  record_loss(reported_++, report, config_->iter_size());
  asked_.snapshot |= report[report::kSnapshotRequests] > 0;
  asked_.stop |= report[report::kStopRequests] > 0;
  return report;
}

void Solver::take_all_reports() {
  progress_.erase();
  while (reports_.size() > 0) take_report();
}

void Solver::record_loss(int iteration, std::span<const float> report, int passes) {
  net_.raise_faults(report);
  const float loss = report[report::kLoss] / static_cast<float>(passes);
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

void Solver::display(std::span<const float> report, float rate) {
  progress_.erase();
  optimizer_.check_loss_scale();
  if (world_.is_root() && config_->display() > 0) {
    const auto now = Clock::now();
    const double seconds =
        std::chrono::duration<double>(now - std::exchange(displayed_at_, now)).count();
    const int iterations = iteration_ - std::exchange(displayed_iteration_, iteration_);
    LOG(INFO) << fmt::format("Iteration {} ({:g} iter/s, {:g}s/{} iters), loss = {:g}", iteration_,
                             iterations / seconds, seconds, config_->display(), smoothed_loss_);
    log_outputs("Train", program_->outputs(report));
    LOG(INFO) << fmt::format("Iteration {}, lr = {:g}", iteration_, rate);
  }
  monitor_.report(iteration_, {{"train/loss", smoothed_loss_}, {"train/rate", rate}});
}

void Solver::test_all() {
  take_all_reports();
  for (TestNet& test : test_nets_) bookmarks_.try_emplace(&test.net, test.net);
  for (int number = 0; TestNet & test : test_nets_) {
    if (asked_.stop) break;
    LOG(INFO) << fmt::format("Iteration {}, Testing net (#{})", iteration_, number);
    Evaluation result;
    optimizer_.with_average([&] {
      if (!config_->sync_batch_norm()) net_.broadcast_weights();
      result = evaluate(test.net, test.iterations,
                        [&](int, const auto&) { return !exchange_requests(); });
    });
    LOG_IF(INFO, asked_.stop) << "Test interrupted.";
    if (asked_.stop) break;
    LOG_IF(INFO, config_->test_compute_loss()) << fmt::format("Test loss: {:g}", result.loss);
    log_outputs("Test", result.outputs);
    monitor_.report_test(iteration_, number, result);
    if (number == 0) checkpoints_.note_test(iteration_, score_of(result, test.net));
    if (options_.on_test) options_.on_test(iteration_, number, result);
    ++number;
  }
}

}  // namespace lockstep::inline solver
