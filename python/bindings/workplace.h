// All that a solver, or a net on its own, consists of. Its Python objects share it.
#pragma once

#include <unistd.h>

#include "bindings.h"
#include "distributed/embedded_job.h"
#include "eager_net.h"
#include "solver/solver.h"

namespace lockstep::python {

struct Workplace {
  // Takes its place in the job, if a launcher has started this process.
  void join_job();
  // Without the GIL. All ranks call the first together, and a fault in it ends them all.
  void together(const std::function<void()>& work) const;
  template <class Work>
  auto alone(const Work& work) const {
    const nb::gil_scoped_release released;
    if (guest) guest->job();
    return work();
  }

  pid_t process = getpid();
  std::optional<EmbeddedJob> guest;
  std::unique_ptr<ProcessGroup> world = make_single_rank_group();
  // Weights that other nets share with this one must not outlive the devices of those nets.
  std::set<std::shared_ptr<Context>> sharing_contexts;
  std::shared_ptr<Context> context;
  std::optional<Net> net;
  std::optional<NetRunner> runner;
  StopFlags requests;
  std::exception_ptr interruption;  // What a signal's handler has raised.
  bool is_solving = false;          // Whether the last call was solve, and not step.
  std::optional<Solver> solver;
  std::list<EagerNet> nets;  // The net on its own, or else the solver's training and test nets.
};

struct NetHandle {
  std::shared_ptr<Workplace> place;
  EagerNet* eager;
};

}  // namespace lockstep::python
