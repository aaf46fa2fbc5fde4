// Errors of a net that Python has written for a pretrained model.
#pragma once

#include <filesystem>

#include "core/error.h"

namespace lockstep::python {

// Runs `work`. Its errors name the `model` in place of the temporary file `net` and its line.
template <class Work>
void naming_model(const std::string& model, const std::filesystem::path& net, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (!message.starts_with(net.native() + ':')) throw;
    const std::size_t cause = message.find(' ', net.native().size()) + 1;
    fail("{}: {}", model, message.substr(cause));
  }
}

}  // namespace lockstep::python
