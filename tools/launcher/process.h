// Starting other programs, without a shell in between, and leaving none of them behind.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <set>
#include <string>

#include "core/shell.h"

namespace lockstep::launcher {

struct ChildCommand {
  Args arguments;
  Environment variables;  // These override the launcher's own environment.
};

// The command as it would be typed in a shell.
std::string command_line_of(const ChildCommand& command);

Environment own_environment();

// Looks on the PATH for a name without a slash.
std::optional<std::string> find_program(const std::string& name);

// Starts the command in a new session, so the terminal's signals do not reach it, and without
// standard input. The child gets `orphan_signal` if this process dies. The descriptors `output` and
// `errors`, if given, become its standard output and standard error.
pid_t spawn(const ChildCommand& command, int orphan_signal, int output = -1, int errors = -1);

// What a shell would give as $? for waitpid's status.
int shell_status(int wait_status);

struct CapturedOutput {
  int status;
  std::string output;  // Standard output and standard error.
};

// Runs the command to its end. Throws Error if that takes longer than `timeout`.
CapturedOutput capture(const ChildCommand& command, std::chrono::seconds timeout);

// While a ChildReaper exists, this process adopts its orphaned descendants. The destructor kills
// all children, except those that existed before, such as a shell's `>(tee log)`.
class ChildReaper {
 public:
  ChildReaper();
  ChildReaper(const ChildReaper&) = delete;
  ChildReaper& operator=(const ChildReaper&) = delete;
  ~ChildReaper();

 private:
  std::set<pid_t> earlier_children_;
};

}  // namespace lockstep::launcher
