// Training from a program of your own, which runs alone or under mpirun as `trainer` does.
//
//   Trainer trainer("solver.prototxt", {.settings = "base_lr: 0.1 device_id: [0, 1]"});
//   trainer.step(100);
//   const Model model("deploy.prototxt", trainer.snapshot().weights);
//
// Alone, a fault throws Error. With several ranks, the others would wait for the one that failed,
// so the first message is printed and the job ends, with status 1. So it does, on any number of
// ranks, if a call makes no progress for the solver's collective_timeout.
//
// While a Trainer lives, a signal that would end the process, such as Ctrl-C or `kill`, first has
// it snapshot, and SIGUSR1 only does that. Signals that the program handles or ignores stay its
// own.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lockstep/error.h"

namespace lockstep {

// Each is as the flag of `trainer` that its comment names.
struct TrainerOptions {
  std::string settings = {};              // --set: prototxt whose fields replace the solver's.
  std::string layer_settings = {};        // --set_layer
  std::vector<std::string> weights = {};  // --weights: later files win.
  std::string snapshot = {};              // --snapshot: a .solverstate to go on from.
  bool resume = false;                    // --resume: the run that last wrote under the prefix.
};

// On the disk of rank 0.
struct SnapshotFiles {
  std::string weights;
  std::string state;
};

// All ranks make each call but the const ones together, and from one thread.
//
// Under mpirun, the first Trainer starts MPI, which ends with the process. A program may instead
// start MPI before that, with MPI_THREAD_MULTIPLE, and then it is the one to call MPI_Finalize.
class Trainer {
 public:
  explicit Trainer(const std::string& solver_file, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // With the tests and snapshots that fall due. It may go past max_iter.
  void step(int iterations = 1);
  // Up to max_iter, with the last snapshot and test.
  void solve();
  // Returns once the files are complete.
  SnapshotFiles snapshot();

  // Of the last average_loss iterations and all ranks. NaN before the first step.
  float loss() const;
  int iteration() const;

  int rank() const;
  int rank_count() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace lockstep
