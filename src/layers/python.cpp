// The layer type Python, and the start of an interpreter for it in a program that has none.
#include <dlfcn.h>

#include <filesystem>
#include <mutex>

#include "core/library.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

HostLayerMaker& python_layer_maker() {
  static HostLayerMaker maker;
  return maker;
}

void start_python() {
  const auto path = std::filesystem::path(library_path(set_python_layer_maker))
                        .replace_filename("liblockstep_python.so");
  if (!std::filesystem::exists(path)) {
    fail(
        "Python layers are not supported by this build, which lacks {}. Build with "
        "LOCKSTEP_PYTHON=ON and a Python that has a shared libpython, or run the net from Python.",
        path.string());
  }
  // Global, since extension modules expect to find the interpreter's symbols.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = module != nullptr ? dlsym(module, "lockstep_start_python") : nullptr;
  if (entry == nullptr) {
    fail("Python does not load ({}). Add that library's folder to LD_LIBRARY_PATH.", dlerror());
  }
  reinterpret_cast<void (*)()>(entry)();
}

std::unique_ptr<HostLayer> make_python_layer(const HostLayerSite& site) {
  const proto::PythonParameter& config = site.layer.config.python_param();
  if (config.module().empty() || config.layer().empty())
    fail("python_param needs a module, and the name of a class in it as its layer.");
  static std::mutex starting;
  if (const std::scoped_lock lock(starting); !python_layer_maker()) start_python();
  return python_layer_maker()(site);
}

const Registration kPythonLayer{
    {.name = "Python",
     .build = [](Layer& layer) { return layer.run_on_host(make_python_layer); },
     .bottoms = {0, Arity::kMany},
     .tops = {0, Arity::kMany},
     .traits = LayerTraits{.is_users_code = true, .runs_on_host = true}}};

}  // namespace

void set_python_layer_maker(HostLayerMaker maker) { python_layer_maker() = std::move(maker); }

}  // namespace lockstep::inline layers
