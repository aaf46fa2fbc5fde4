#include "workplace.h"

#include <dlfcn.h>
#include <glog/logging.h>
#include <mpi.h>

#include "core/library.h"

namespace lockstep::python {

void Workplace::join_job() {
  if (!launched_rank()) return;
  const nb::gil_scoped_release released;
  // Python loads us locally, but Open MPI's plugins look for its symbols among the global ones.
  dlopen(library_path(MPI_Init_thread).c_str(), RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
  guest.emplace([this] {
    nets.clear();
    solver.reset();
    context.reset();
    world.reset();
  });
  if (!guest->job().world().is_root()) FLAGS_minloglevel = google::GLOG_ERROR;
}

void Workplace::together(const std::function<void()>& work) const {
  if (getpid() != process && (solver || (net && net->info().epoch_size())))
    fail("a solver, or a net that reads data, does not outlast a fork. Make it in this process.");
  const nb::gil_scoped_release released;
  guest ? guest->run(work) : work();
}

void bind_job(nb::module_& module) {
  module.def("is_launched", [] { return launched_rank().has_value(); });
  module.def("rank_and_size", [] {
    Workplace place;
    place.join_job();
    const ProcessGroup& world = place.guest ? place.guest->job().world() : *place.world;
    place.together([] {});  // What the script does from here on is no stall.
    return std::pair(world.rank(), world.size());
  });
}

}  // namespace lockstep::python
