// Watches a run: its speed, what it waits for, and its curves.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "distributed/context.h"
#include "formats/metric_files.h"
#include "runtime/timeline.h"
#include "solver/evaluation.h"

namespace lockstep::inline solver {

// The fractions of a log interval that one rank has spent waiting.
struct Waits {
  double for_data = 0;
  double for_collectives = 0;
};

// Finds a rank that the others keep waiting for.
class SlowRankFinder {
 public:
  // Returns a rank that has been the slow one for three intervals in a row. It names each once.
  std::optional<int> add(const std::vector<Waits>& by_rank);

 private:
  int suspect_ = -1;
  int intervals_ = 0;
  std::set<int> named_;
};

// All ranks make each call together.
class Monitor {
 public:
  // Either path may be empty.
  Monitor(const Context& context, NetRunner& runner, std::string log_dir, std::string trace);

  void start(const CurveStart& start, int last_iteration);
  // Returns the timeline that this iteration's passes are to be timed on, or null for most.
  Timeline* begin_iteration(int iteration);
  void end_iteration(int iteration);
  // Runs `body` without counting its time as training.
  void pause(const std::function<void()>& body);

  void record(int iteration, const Metrics& metrics);
  // Ends a log interval, and writes its metrics to the curves.
  void report(int iteration, Metrics metrics);
  void report_test(int iteration, int number, const Evaluation& result);
  void finish_trace();

 private:
  using Clock = std::chrono::steady_clock;

  struct LogInterval {
    Clock::time_point start = Clock::now();
    Index position = 0;
    Index tokens = 0;
    double starved_seconds = 0;  // The loader's total at the interval's start.
    int iterations = 0;
    int timed_iterations = 0;
    double held_up_seconds = 0;  // Spent waiting for collectives in the timed iterations.
  };

  void start_interval();
  void take_sample();
  void add_speed(Metrics& metrics, double seconds) const;
  void log_waits(const std::vector<Waits>& by_rank);

  ProcessGroup& world_;
  NetRunner& runner_;
  std::string log_dir_;
  std::string trace_path_;
  std::vector<std::string> hosts_;
  std::optional<MetricFiles> files_;
  Timeline sample_;
  Timeline trace_;
  int first_traced_ = 0;
  bool is_tracing_ = false;
  bool is_warm_ = false;
  Index iterations_ = 0;
  double held_up_seconds_ = 0;  // Per iteration, in the last interval that timed one.
  LogInterval interval_;
  SlowRankFinder slow_ranks_;
};

}  // namespace lockstep::inline solver
