// The module `lockstep._core`.
#include <gflags/gflags.h>
#include <glog/logging.h>

#include "bindings.h"
#include "lockstep/error.h"

namespace {

void start_log() {
  if (google::IsGoogleLoggingInitialized()) return;  // By a program that has started Python.
  // Caffe's prefix, which log parsers expect, has no year.
  gflags::SetCommandLineOption("log_year_in_prefix", "false");
  FLAGS_logtostderr = true;
  google::InitGoogleLogging("python");
}

}  // namespace

NB_MODULE(_core, module) {
  using namespace lockstep::python;
  start_log();
  nb::set_leak_warnings(false);  // A script's nets may well live until it ends.
  module.attr("version") = LOCKSTEP_VERSION;
  nb::exception<lockstep::Error>(module, "Error", PyExc_RuntimeError).attr("__module__") =
      "lockstep";
  bind_formats(module);
  bind_inference(module);
  bind_job(module);
  bind_net(module);
  bind_solver(module);
  provide_python_layers();
}
