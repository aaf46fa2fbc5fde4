// liblockstep_python.so: starts an interpreter for the Python layers of a program such as trainer.
#include <Python.h>

#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "core/library.h"

namespace lockstep {
namespace {

// Its virtual environment is the one that layers import from.
const char* interpreter_path() {
  if (const char* chosen = std::getenv("LOCKSTEP_PYTHON")) return chosen;
  return std::filesystem::exists(LOCKSTEP_PYTHON_EXECUTABLE) ? LOCKSTEP_PYTHON_EXECUTABLE
                                                             : "python3";
}

// This file lies in lockstep/lib of a wheel, or in lib of a build folder or a prefix.
std::filesystem::path folder_of_package() {
  const auto above =
      std::filesystem::path(library_path(interpreter_path)).parent_path().parent_path();
  return std::filesystem::exists(above / "__init__.py") ? above.parent_path() : above / "python";
}

void start_interpreter() {
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  config.buffered_stdio = 0;  // It is never finalized, so nothing would flush them.
  PyStatus status = PyConfig_SetBytesString(&config, &config.program_name, interpreter_path());
  if (PyStatus_Exception(status) == 0) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status) != 0) {
    fail("{} does not start ({}). Set LOCKSTEP_PYTHON to a Python {}.{}.", interpreter_path(),
         status.err_msg, PY_MAJOR_VERSION, PY_MINOR_VERSION);
  }
  PyEval_SaveThread();
}

bool import_package() {
  using Reference = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;
  const Reference folder(PyUnicode_DecodeFSDefault(folder_of_package().c_str()), Py_DecRef);
  PyObject* const path = PySys_GetObject("path");
  // The folder may be another environment's site-packages, so it is there for our package alone.
  PyList_Insert(path, 0, folder.get());
  const Reference package(PyImport_ImportModule("lockstep"), Py_DecRef);
  if (!package) PyErr_Print();
  PyList_SetItem(path, 0, PyUnicode_FromString(""));  // As for a net's other files.
  return package != nullptr;
}

}  // namespace
}  // namespace lockstep

extern "C" void lockstep_start_python() {
  using namespace lockstep;
  if (Py_IsInitialized() == 0) start_interpreter();
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool is_imported = import_package();
  PyGILState_Release(state);
  if (is_imported) return;
  fail("{} cannot import lockstep. Set LOCKSTEP_PYTHON to a Python {}.{} with numpy and protobuf.",
       interpreter_path(), PY_MAJOR_VERSION, PY_MINOR_VERSION);
}
