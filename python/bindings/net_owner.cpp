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
    generator.reset();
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

void with_world(const std::function<void(ProcessGroup&)>& work) {
  NetOwner owner;
  owner.join_job();
  owner.together(
      [&] { work(owner.embedded ? owner.embedded->job().world() : *make_single_rank_group()); });
}

void bind_job(nb::module_& module) {
  module.def("is_launched", [] { return launched_rank().has_value(); });
  module.def("rank_and_size", [] {
    std::pair<int, int> place;
    with_world([&](const ProcessGroup& world) { place = {world.rank(), world.size()}; });
    return place;
  });
  module.def("all_gather", [](const nb::bytes& own) {
    std::vector<std::string> all{{own.c_str(), own.size()}};
    with_world([&](ProcessGroup& world) { all = world.all_gather(all[0]); });
    return to_bytes(all);
  });
  // On one rank it only raises Error.
  module.def("fail_job", [](const std::string& message) {
    with_world([&](const ProcessGroup& /*world*/) { throw Error(message); });
  });
}

}  // namespace lockstep::python
