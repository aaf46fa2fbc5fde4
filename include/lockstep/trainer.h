// Training from a program of your own, which runs alone or under mpirun as `trainer` does.
//
//   Trainer trainer("solver.prototxt", {.settings = "base_lr: 0.1 device_id: [0, 1]"});
//   trainer.step(100);
//   const Model model("deploy.prototxt", trainer.snapshot().weights);
//
// On one rank, a fault throws Error. With several ranks, the others would wait for the rank that
// failed, so the first message is printed and the job ends, with status 1. On any number of ranks,
// the job ends in the same way if a call makes no progress for the solver's collective_timeout.
//
// While a Trainer exists, it writes a snapshot before a signal such as Ctrl-C or `kill` ends the
// process. SIGUSR1 only writes a snapshot. Signals that the program handles or ignores are left
// alone.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lockstep/error.h"

namespace lockstep {

// Each field has the meaning of the `trainer` flag that its comment names.
struct TrainerOptions {
  std::string settings = {};              // --set: prototxt whose fields replace the solver's.
  std::string layer_settings = {};        // --set_layer
  std::vector<std::string> weights = {};  // --weights: later files win.
  std::string snapshot = {};              // --snapshot: a .solverstate to go on from.
  bool resume = false;                    // --resume: the run that last wrote under the prefix.
};

// The paths of a snapshot's files, on the host of rank 0.
struct SnapshotFiles {
  std::string weights;
  std::string state;
};

// All ranks must make each non-const call together, and each rank from one thread.
//
// Under mpirun, the first Trainer starts MPI, which ends with the process. A program may instead
// start MPI beforehand, with MPI_THREAD_MULTIPLE, and must then call MPI_Finalize itself.
class Trainer {
 public:
  explicit Trainer(const std::string& solver_file, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // Trains for this many iterations, with the tests and snapshots that fall due. It may go past
  // max_iter.
  void step(int iterations = 1);
  // Trains up to max_iter, including the final snapshot and test.
  void solve();
  // Returns once the files are complete.
  SnapshotFiles snapshot();

  // The mean loss of all ranks over the last average_loss iterations. NaN before the first step.
  float loss() const;
  int iteration() const;

  int rank() const;
  int rank_count() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace lockstep
