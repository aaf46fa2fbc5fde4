// The training loop. All ranks make each call together.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/progress.h"
#include "distributed/context.h"
#include "distributed/signals.h"
#include "net/saved_statistics.h"
#include "solver/checkpoint_manager.h"
#include "solver/evaluation.h"
#include "solver/memory_fit.h"
#include "solver/monitor.h"
#include "solver/optimizer.h"
#include "solver/schedule.h"
#include "solver/test_nets.h"

namespace lockstep::inline solver {

struct SolverOptions {
  std::vector<std::string> weights;  // Replace the solver's own list. Later files win.
  std::string snapshot;              // A .solverstate to resume from.
  bool resume = false;               // The run that last wrote under the prefix, if there is one.
  proto::NetState train_state;
  CompileOptions compile;  // The solver's fields are laid over these.

  double default_snapshot_minutes = 15;
  StopFlags* requests = nullptr;  // On all ranks or on none.
  std::string log_dir;            // Gets the curves.
  std::string trace;
  // Whether the memory plan counts a copy of the weights that the caller keeps on the device.
  bool plans_weights_copy = false;

  // The loss is smoothed over average_loss iterations, and may come an iteration late.
  std::function<void(int iteration, float loss)> on_loss;
  std::function<void(int iteration, int net, const Evaluation&)> on_test;
  // Called before `requests` is read, for each iteration and each batch of a test.
  std::function<void()> poll;
};

// The host runs one iteration ahead of the device: it reads an iteration's metrics after it has
// enqueued the next, and waits only to log, test or save. Those metrics carry every rank's faults
// and stop flags, so all ranks take the same turn after the same iteration. Work that may have to
// be undone, such as a test or a pass of iter_size, starts with a Bookmark, so a snapshot is always
// that of a whole iteration.
class Solver {
 public:
  Solver(SolverConfig config, const Context& context, SolverOptions options = {});
  ~Solver() { executor_.synchronize_noexcept(); }

  // Up to max_iter, with the last snapshot and test. Returns false if it was asked to stop sooner.
  bool solve();
  // Returns with these iterations and their snapshots complete, or when it has stopped on request.
  void step(int iterations);
  // Meets the requests of all ranks between two steps, and returns whether one was to stop. A rank
  // that has been asked to stop may call this where the others call step or solve.
  bool check_requests();
  // Returns the path of the .solverstate, once that is written.
  std::string snapshot();
  // Starts a new run from a .solverstate.
  void restore(const std::string& path);
  // Lets another solver write under the snapshot prefix, until this one's next snapshot.
  void release_prefix() { checkpoints_.unlock(); }

  // On rank 0, the file of weights that has tested best, or without tests the newest.
  std::optional<std::string> final_weights() const;

  int iteration() const { return iteration_; }
  Net& net() { return net_; }
  // The training net's runner, and then those of the test nets.
  std::vector<NetRunner*> runners();
  const SolverConfig& config() const { return config_; }
  float smoothed_loss() const { return smoothed_loss_; }
  // Whether a request ended the last step or solve.
  bool was_stopped() const { return votes_.stop; }
  // The signal that made some rank ask to stop, or 0.
  int stop_signal() const { return stop_signal_; }
  bool has_unsaved_work() const {
    return iteration_ != first_iteration_ && iteration_ != saved_iteration_;
  }
  // Whether --resume would go on from here.
  bool is_resumable() const { return is_last_under_prefix_ && !has_unsaved_work(); }

 private:
  // What some rank has been asked for.
  struct StopVotes {
    bool snapshot = false;
    bool stop = false;
  };

  // Where a net stood before work that may have to be undone.
  struct Bookmark {
    explicit Bookmark(NetRunner& runner)
        : position(runner.cursor().position), carried(runner.carried_state()) {}

    Index position;
    proto::CarriedState carried;
  };

  using Clock = std::chrono::steady_clock;

  // In solver_start.cpp.
  // The solver file's seed, or else the snapshot's.
  std::optional<std::uint64_t> known_seed(const proto::SolverState& resumed) const;
  std::uint64_t choose_seed();
  NetSetup base_setup() const { return {.net = {.key = {seed_}}, .compile = options_.compile}; }
  std::vector<Net*> all_nets();
  std::vector<std::string> given_weights() const;
  void load_weight_files(const std::vector<std::string>& paths);
  // Loads the frozen weights that a snapshot of adapters has left out.
  void load_base(const StoredState& stored);
  // Runs at the start of each step, since a script may fill layers until then.
  void prepare_weights();

  // In solver_plan.cpp.
  void plan_memory();

  // In solver_state.cpp.
  bool plans_snapshots() const;
  bool is_snapshot_overdue() const;
  std::optional<StoredState> find_state_to_resume();
  std::optional<StoredState> share_state(std::optional<StoredState> found);
  // Unless it `continues_run`, a new run branches off there.
  void restore(const StoredState& stored, bool continues_run);
  bool take_snapshot_request();
  // Each net's place in its data and its carried state, as of its bookmark if it has one.
  proto::SolverState state_of_nets();
  void start_snapshot();

  // In solver_stop.cpp.
  StopVotes own_votes() const;
  bool exchange_requests();
  void meet_requests();
  // Within `body`, a bad sample on any rank has all of them save before they throw.
  void with_input_guards(const std::function<void()>& body);
  void guard_input(const std::function<void()>& step);
  bool holds_on_any_rank(bool holds);
  void save_last_good_iteration();
  void return_to_bookmarks();
  void drop_bookmarks();

  bool is_due(int interval) const { return interval > 0 && iteration_ % interval == 0; }
  bool debugs() const { return config_->debug_info() || net_.description().options.debug_info(); }
  void train(int iterations);
  void iterate();
  ProgramKey update_key() const;
  void enqueue_iteration(float rate);
  StepMetrics take_metrics();
  void take_all_metrics();
  void record_loss(int iteration, const StepMetrics& metrics);
  void display(const StepMetrics& metrics, float rate);
  void test_all();
  void conclude();

  SolverConfig config_;
  SolverOptions options_;
  const Context& context_;
  ProcessGroup& world_;
  Schedule schedule_;
  OptimizerSettings optimizer_settings_;
  CheckpointManager checkpoints_;
  bool is_last_under_prefix_ = false;   // Whether --resume would take this run, or start afresh.
  std::optional<StoredState> resumed_;  // Only rank 0 has its blobs.
  std::uint64_t seed_;
  Net net_;
  Executor& executor_ = net_.executor();
  NetRunner runner_{net_};
  Optimizer optimizer_;
  std::list<TestNet> test_nets_;
  Monitor monitor_;
  std::deque<PendingMetrics> pending_;  // Of the iterations whose metrics the host has yet to read.
  ProgressLine progress_;
  SavedStatistics statistics_{net_.parameters(), executor_};
  std::map<NetRunner*, Bookmark> bookmarks_;
  std::unique_ptr<Event> enqueued_ = executor_.device().make_event();
  bool has_bad_input_ = false;
  Timeline* timeline_ = nullptr;  // Set while a timed iteration is being enqueued.

  int iteration_ = 0;
  int end_of_step_ = 0;
  int reported_ = 0;                  // The iteration of the first of `pending_`.
  std::vector<float> recent_losses_;  // The oldest first.
  float smoothed_loss_ = 0;
  int displayed_iteration_ = 0;
  Clock::time_point displayed_at_;
  StopVotes votes_;
  int stop_signal_ = 0;
  std::vector<proto::SolverState::BaseFile> base_files_;  // If the net has adapters.
  std::optional<RunId> parent_run_;  // The run whose snapshot this solver goes on from.
  int first_iteration_ = 0;          // The iteration of that snapshot.
  int saved_iteration_ = -1;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace lockstep::inline solver
