// Starting other programs, without a shell in between, and leaving none of them behind.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <set>
#include <string>

#include "core/shell.h"

namespace lockstep::launcher {

struct Command {
  Args words;
  Environment settings;  // Laid over our own environment.
};

// As it would be typed.
std::string command_line_of(const Command& call);

Environment own_environment();

// Looks on the PATH for a name without a slash.
std::optional<std::string> find_program(const std::string& name);

// Starts it in a session of its own, out of the terminal's reach and without input. It gets
// `orphan_signal` if we die. `output` and `errors` replace the streams that it would share with us.
pid_t spawn(const Command& call, int orphan_signal, int output = -1, int errors = -1);

// What a shell would give as $? for waitpid's status.
int shell_status(int wait_status);

struct Captured {
  int status;
  std::string output;  // Both streams.
};

// Throws Error if the program has not ended in time.
Captured capture(const Command& call, std::chrono::seconds patience);

// While this exists, the orphans of our children become our children.
class ChildReaper {
 public:
  ChildReaper();
  ChildReaper(const ChildReaper&) = delete;
  ChildReaper& operator=(const ChildReaper&) = delete;
  ~ChildReaper();

  // Kills all of them but the children that we had before, such as a shell's `>(tee log)`.
  void end() const;

 private:
  std::set<pid_t> spared_;
};

}  // namespace lockstep::launcher
