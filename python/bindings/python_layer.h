// Python objects that the library holds, and calls from any thread.
#pragma once

#include "bindings.h"
#include "layers/host_layer.h"

namespace lockstep::python {

// Its last owner needs no GIL, and may outlive the interpreter.
std::shared_ptr<nb::object> held(nb::object object);

// The user's object of a Python layer.
nb::object instance_of(HostLayer& layer);

}  // namespace lockstep::python
