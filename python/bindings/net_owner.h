// What keeps the nets of a script alive: a solver, a generator, or a net on its own. The Python
// objects of the solver and of its nets share one owner.
#pragma once

#include <unistd.h>

#include "bindings.h"
#include "distributed/embedded_job.h"
#include "eager_net.h"
#include "inference/generation_engine.h"
#include "solver/solver.h"

namespace lockstep::python {

struct NetOwner {
  // Joins the job, if a launcher has started this process.
  void join_job();
  // Opens the context: for all ranks of the job if it has joined one, and else for this rank alone.
  void open_context(const DeviceRequest& request);

  // Runs, without the GIL, what all ranks do together. A fault in it ends them all.
  void together(const std::function<void()>& work) const;
  // Runs, without the GIL, what only this rank does. Throws Error once the job has ended.
  template <class Work>
  auto alone(const Work& work) const {
    const nb::gil_scoped_release released;
    if (embedded) embedded->job();
    return work();
  }

  pid_t process = getpid();
  std::optional<EmbeddedJob> embedded;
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
  std::optional<GenerationEngine> generator;
};

// Runs, without the GIL, what all ranks of this process's job do together. A fault ends them all.
void with_world(const std::function<void(ProcessGroup&)>& work);

struct NetHandle {
  std::shared_ptr<NetOwner> owner;
  EagerNet* eager;
};

}  // namespace lockstep::python
