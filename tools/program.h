// What every program's main does: flags, the log, and one message for a fault.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "command_line.h"
#include "core/text.h"
#include "distributed/job.h"

namespace lockstep {

// What a program's main function is called with.
struct ProgramCall {
  Job& job;
  ProcessGroup& world;
  std::vector<std::string> arguments;  // The words of the command that are not flags.
  int& status;                         // The exit status, if nothing fails.
};

using Body = std::function<void(const ProgramCall&)>;
// Runs before MPI starts, and may return a timeout in seconds for that start.
using Prelude = std::function<std::optional<double>(const std::vector<std::string>& arguments)>;

// `usage` heads the help, which goes on with the flags that are defined under tools/.
// Returns the exit status.
int run_program(int argc, char** argv, const char* usage, const Body& body,
                const Prelude& prelude = nullptr);

}  // namespace lockstep
