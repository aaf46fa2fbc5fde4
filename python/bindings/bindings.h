// The parts of the module `lockstep._core`. The package wraps each of them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace lockstep::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// For names, which need not be UTF-8.
inline std::vector<nb::bytes> to_bytes(const std::vector<std::string>& texts) {
  std::vector<nb::bytes> all;
  for (const std::string& text : texts) all.emplace_back(text.data(), text.size());
  return all;
}

void bind_arrays(nb::module_& module);
void bind_commands(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_inference(nb::module_& module);
void bind_job(nb::module_& module);
void bind_net(nb::module_& module);
void bind_solver(nb::module_& module);
void provide_python_layers();

}  // namespace lockstep::python
