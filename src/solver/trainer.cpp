#include "lockstep/trainer.h"

#include <glog/logging.h>

#include <cerrno>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <thread>

#include "core/log.h"
#include "distributed/embedded_job.h"
#include "solver/solver.h"

namespace lockstep {

// A solver, and the thread that snapshots it if a signal comes between the program's calls.
struct Trainer::State {
  void start(const std::string& solver_file, const TrainerOptions& options) {
    const ProcessGroup& world = embedded.job().world();
    if (start_log(program_invocation_name) && !world.is_root()) log_only_errors();
    rank = world.rank();
    rank_count = world.size();
    SolverConfig config(solver_file, options.settings, options.layer_settings);
    context.emplace(embedded.job(), config.device_request());
    solver.emplace(std::move(config), *context,
                   SolverOptions{.weights = options.weights,
                                 .snapshot = options.snapshot,
                                 .resume = options.resume,
                                 .compile = {.tunes = true},
                                 .requests = &signal_flags(),
                                 .on_loss = [this](int, float value) { loss = value; }});
    iteration = solver->iteration();
    stop_status(true);  // Reports a bad LOCKSTEP_STOP_STATUS now, and not at the stop.
    signals.emplace();
    watcher = std::jthread(std::bind_front(&State::watch_between_calls, this));
  }

  // Runs a call that all ranks make together.
  void call(const std::function<void()>& work) {
    const std::lock_guard lock(mutex);
    embedded.run(work);
  }

  // Acts on a signal that comes between calls, when the program may be busy with other things.
  void watch_between_calls(const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    std::condition_variable_any alarm;
    while (!signal_flags().stop) {
      if (stop.stop_requested()) return;
      alarm.wait_for(lock, stop, std::chrono::milliseconds(100), [] { return false; });
    }
    try {
      if (is_intact && solver->has_unsaved_work())
        embedded.run([&] { train([&] { solver->check_requests(); }); });
    } catch (const std::exception& error) {
      LOG(ERROR) << error.what();
    }
    end_process(signal_flags().signal);
  }

  [[noreturn]] void end_process(int signal) {
    solver->release_prefix();
    DeferredSignals::deliver(signal, stop_status(solver->is_resumable()));
  }

  // After a fault in training, the weights may be NaN or half updated.
  void train(const std::function<void()>& work) {
    require_intact();
    is_intact = false;
    work();
    is_intact = true;
    iteration = solver->iteration();
    if (solver->was_stopped()) end_process(solver->stop_signal());
  }

  void require_intact() const {
    if (!is_intact) fail("this Trainer has failed. Make a new one, from its last snapshot.");
  }

  std::mutex mutex;  // Keeps the program's calls and the watcher apart.
  EmbeddedJob embedded{[this] {
    watcher = {};
    signals.reset();
    solver.reset();
    context.reset();
  }};
  std::optional<Context> context;
  std::optional<Solver> solver;
  bool is_intact = true;
  int rank = 0;
  int rank_count = 1;
  int iteration = 0;
  float loss = std::numeric_limits<float>::quiet_NaN();
  std::optional<DeferredSignals> signals;
  std::jthread watcher;
};

Trainer::Trainer(const std::string& solver_file, const TrainerOptions& options)
    : state_(std::make_unique<State>()) {
  state_->embedded.run([&] { state_->start(solver_file, options); });
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::step(int iterations) {
  state_->call([&] {
    const int most = std::numeric_limits<int>::max() - iteration();
    if (iterations < 0 || iterations > most)
      fail("cannot step {} iterations. Give 0 to {}.", iterations, most);
    state_->train([&] { state_->solver->step(iterations); });
  });
}

void Trainer::solve() {
  state_->call([&] { state_->train([&] { state_->solver->solve(); }); });
}

SnapshotFiles Trainer::snapshot() {
  state_->call([&] {
    state_->train([&] { state_->solver->check_requests(); });  // Another rank may be stopping.
    state_->solver->snapshot();
    state_->context->world.barrier();  // Any rank may go on to read what rank 0 has written.
  });
  const SolverConfig& config = state_->solver->config();
  const SnapshotPaths paths(config.snapshot_prefix(), iteration(), config->snapshot_format());
  return {paths.weights, paths.state};
}

float Trainer::loss() const { return state_->loss; }
int Trainer::iteration() const { return state_->iteration; }
int Trainer::rank() const { return state_->rank; }
int Trainer::rank_count() const { return state_->rank_count; }

}  // namespace lockstep
