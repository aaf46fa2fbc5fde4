#include "net_owner.h"

#include <dlfcn.h>
#include <mpi.h>

#include "core/library.h"
#include "core/log.h"

namespace lockstep::python {

void NetOwner::join_job() {
  if (!launched_rank()) return;
  const nb::gil_scoped_release released;
  // Python loads us locally, but Open MPI's plugins look for its symbols among the global ones.
  dlopen(library_path(MPI_Init_thread).c_str(), RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
  embedded.emplace([this] {
    nets.clear();
    solver.reset();
    context.reset();
  });
  if (!embedded->job().world().is_root()) log_only_errors();
}

void NetOwner::open_context(const DeviceRequest& request) {
  context = embedded ? std::make_shared<Context>(embedded->job(), request)
                     : std::make_shared<Context>(*make_single_rank_group(), request);
}

void NetOwner::together(const std::function<void()>& work) const {
  if (getpid() != process && (solver || (net && net->info().epoch_size())))
    fail("a solver, or a net that reads data, does not outlast a fork. Make it in this process.");
  const nb::gil_scoped_release released;
  embedded ? embedded->run(work) : work();
}

void bind_job(nb::module_& module) {
  module.def("is_launched", [] { return launched_rank().has_value(); });
  module.def("rank_and_size", [] {
    NetOwner owner;
    owner.join_job();
    if (!owner.embedded) return std::pair(0, 1);
    const ProcessGroup& world = owner.embedded->job().world();
    owner.together([] {});  // What the script does from here on is no stall.
    return std::pair(world.rank(), world.size());
  });
}

}  // namespace lockstep::python
