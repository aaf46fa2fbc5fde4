// The training loop. All ranks make each call together.
#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "cluster/rank.h"
#include "comm/signals.h"
#include "solver/evaluation.h"
#include "solver/monitor.h"
#include "solver/optimizer.h"
#include "solver/progress.h"
#include "solver/report_queue.h"
#include "solver/schedule.h"
#include "solver/shelf.h"

namespace lockstep {

struct SolverOptions {
  std::vector<std::string> weights;  // Replace the solver's own list. Later files win.
  std::string snapshot;              // A .solverstate to resume from.
  bool resume = false;               // From the prefix's newest snapshot, if it has one.
  proto::NetState train_state;
  NetSettings net;  // The solver's fields are laid over these.

  Requests* requests = nullptr;  // On all ranks or on none.
  std::string log_dir;           // Gets the curves.
  std::string trace;
  // Whether the training net's workbench is to recall the blobs of a step's last pass as they were
  // before its update. That takes a copy of the weights.
  bool recalls_blobs = false;

  // The loss is smoothed over average_loss iterations, and may come an iteration late.
  std::function<void(int iteration, float loss)> on_loss;
  std::function<void(int iteration, int net, const Evaluation&)> on_test;
  // Called before `requests` is read, for each iteration and each batch of a test.
  std::function<void()> poll;
};

class Solver {
 public:
  Solver(SolverConfig config, const Rank& rank, SolverOptions options = {});

  // Up to max_iter, with the last snapshot and test. Returns false if it was asked to stop sooner.
  bool solve();
  // Returns with these iterations and their snapshots complete, or when it is asked to stop.
  void step(int iterations);
  // Returns the path of the .solverstate, once that is written.
  std::string snapshot();
  // Goes on from a .solverstate.
  void restore(const std::string& path);
  // Lets another solver write under the snapshot prefix, until this one's next snapshot.
  void release_prefix() { shelf_.release(); }

  int iteration() const { return iteration_; }
  Net& net() { return net_; }
  std::vector<Net*> test_nets();
  const SolverConfig& config() const { return config_; }
  float smoothed_loss() const { return smoothed_loss_; }
  // Whether a request ended the last step or solve.
  bool was_stopped() const { return asked_.stop; }

 private:
  struct TestNet {
    TestNet(TestPlan plan, Solver& solver);

    Net net;
    std::optional<int> iterations;
  };

  // What some rank has been asked for.
  struct Asked {
    bool snapshot = false;
    bool stop = false;
  };

  using Clock = std::chrono::steady_clock;

  // In solver_start.cpp.
  std::uint64_t choose_seed();
  NetSettings net_settings(bool training, bool whole_epochs) const;
  void plan_memory();
  void load_given_weights();

  // In solver_state.cpp.
  double minutes_between_snapshots() const;
  bool plans_snapshots() const;
  std::optional<StoredState> find_state_to_resume();
  std::optional<StoredState> share_state(StoredState found);
  // `is_newest` says that --resume found it, under this run's prefix and with its checksums whole.
  void restore(const StoredState& stored, bool is_newest);
  void start_snapshot();

  bool is_due(int interval) const { return interval > 0 && iteration_ % interval == 0; }
  bool debugs() const { return config_->debug_info() || net_.description().options.debug_info(); }
  Asked own_requests() const;
  bool exchange_requests();
  void iterate();
  void run_passes(float rate);
  std::span<const float> take_report();
  void take_all_reports();
  void record_loss(int iteration, std::span<const float> report, int passes);
  void display(std::span<const float> report, float rate);
  void test_all();
  void conclude();

  SolverConfig config_;
  SolverOptions options_;
  const Rank& rank_;
  Communicator& world_;
  Schedule schedule_;
  OptimizerSettings optimizer_settings_;
  Shelf shelf_;
  std::optional<StoredState> resumed_;  // Only rank 0 has its blobs.
  std::uint64_t seed_;
  NetDescription description_;  // Only until `net_` takes it.
  Executor executor_;
  Net net_;
  Optimizer optimizer_;
  std::list<TestNet> test_nets_;
  Monitor monitor_;
  std::shared_ptr<CompiledNet> program_;
  ReportQueue reports_;
  ProgressLine progress_;

  int iteration_ = 0;
  int end_of_step_ = 0;
  int reported_ = 0;                  // The iteration of the oldest report in the queue.
  std::vector<float> recent_losses_;  // The oldest first.
  float smoothed_loss_ = 0;
  int displayed_iteration_ = 0;
  Clock::time_point displayed_at_;
  Asked asked_;
  int saved_iteration_ = -1;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace lockstep
