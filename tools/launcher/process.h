// Starting other programs, without a shell in between, and leaving none of them behind.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "core/handle.h"
#include "core/shell.h"

namespace lockstep::launcher {

struct ChildCommand {
  Args arguments;
  Environment variables;  // These override the launcher's own environment.
  Args unset;             // The variables of the launcher that the child does not get.
};

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

 private:
  int number_;
};

// The command as it would be typed in a shell.
std::string command_line_of(const ChildCommand& command);

Environment own_environment();

// Looks on the PATH for a name without a slash.
std::optional<std::string> find_program(const std::string& name);

// Starts the command in a new session, so the terminal's signals do not reach it. The child gets
// `orphan_signal` if this process dies. The descriptors, if given, become its standard streams. By
// default it has no input.
pid_t spawn(const ChildCommand& command, int orphan_signal, int output = -1, int errors = -1,
            int input = -1);

// What a shell would give as $? for waitpid's status.
int shell_status(int wait_status);

struct CapturedOutput {
  int status;
  std::string output;  // Standard output and standard error.
};

// Runs the command to its end. Throws Error if that takes longer than `timeout`.
CapturedOutput capture(const ChildCommand& command, std::chrono::seconds timeout);

// A child that answers with a line, and then runs until its standard input ends. That happens when
// this object is destroyed, or this process dies.
class Coprocess {
 public:
  explicit Coprocess(ChildCommand command);
  Coprocess(const Coprocess&) = delete;
  Coprocess& operator=(const Coprocess&) = delete;
  ~Coprocess();

  // Waits for the child to print `mark`, and returns the rest of that line. Throws Error if the
  // child ends first, or after `timeout`.
  std::string line_after(std::string_view mark, std::chrono::seconds timeout) const;

 private:
  ChildCommand command_;
  Handle<std::FILE*, std::fclose> output_;
  std::optional<Descriptor> input_;
  pid_t process_;
};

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
