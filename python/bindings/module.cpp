// The module `lockstep._core`.
#include <glog/logging.h>
#include <omp.h>

#include <utility>

#include "bindings.h"
#include "core/log.h"
#include "solver/solver.h"

namespace {

// The child of a fork has none of OpenMP's threads, and would wait for them for ever.
void end_threads_before_forks() {
  namespace nb = nanobind;
  const auto end_threads = nb::cpp_function([] { omp_pause_resource_all(omp_pause_hard); });
  nb::module_::import_("os").attr("register_at_fork")(nb::arg("before") = end_threads);
}

}  // namespace

NB_MODULE(_core, module) {
  using namespace lockstep::python;
  lockstep::start_log("python");
  end_threads_before_forks();
  nb::set_leak_warnings(false);  // A script's nets may well live until it ends.
  module.attr("version") = LOCKSTEP_VERSION;
  const nb::exception<lockstep::Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "lockstep";
  nb::exception<lockstep::OutOfMemory>(module, "OutOfMemoryError", error).attr("__module__") =
      "lockstep";
  module.def("set_log_level", [](int level) { return std::exchange(FLAGS_minloglevel, level); });
  module.def("log", [](const std::string& message) { LOG(INFO) << message; });
  module.def("warn", [](const std::string& message) { LOG(WARNING) << message; });
  bind_arrays(module);
  bind_commands(module);
  bind_formats(module);
  bind_inference(module);
  bind_generation(module);
  bind_job(module);
  bind_net(module);
  bind_solver(module);
  provide_python_layers();
}
