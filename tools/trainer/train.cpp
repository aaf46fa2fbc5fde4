#include <gflags/gflags.h>

#include "program.h"
#include "solver/solver.h"
#include "trainer/commands.h"

DEFINE_string(solver, "", "the solver's prototxt");
DEFINE_string(weights, "",
              "the .caffemodel files to start from, such as a.caffemodel,b.caffemodel");
DEFINE_string(snapshot, "", "the .solverstate to resume from");
DEFINE_string(set, "", "fields that replace the solver's, such as 'max_iter: 9 base_lr: .1'");

namespace lockstep {

void train_command(Communicator& world) {
  if (FLAGS_solver.empty()) fail("give --solver the solver's prototxt. --help shows the usage.");
  SolverConfig config(FLAGS_solver, FLAGS_set);
  const Rank rank = take_device(world, with_device_flags(config.device_request()));
  Solver(std::move(config), rank,
         {.weights = comma_list(FLAGS_weights),
          .snapshot = FLAGS_snapshot,
          .train_state = state_from_flags()})
      .solve();
}

}  // namespace lockstep
