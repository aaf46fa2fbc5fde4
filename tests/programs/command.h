// Running the programs as a user would.
#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "support/files.h"

namespace lockstep::test {

struct Outcome {
  int status;
  std::string output;  // Both streams.
};

// `command` is for the shell, and starts with the name of one of our programs. No ranks means no
// mpirun. LOCKSTEP_BIN and MPIRUN say where those are.
inline Outcome run_command(const std::string& command, int ranks = 0) {
  const std::string launcher = ranks > 0 ? "\"$MPIRUN\" -np " + std::to_string(ranks) : "";
  const std::string line =
      "timeout 60 " + launcher + " \"$LOCKSTEP_BIN\"/" + command + " </dev/null >output.txt 2>&1";
  const int status = std::system(line.c_str());
  return {WEXITSTATUS(status), read_text("output.txt")};
}

inline int occurrences(const std::string& text, const std::string& fragment) {
  int count = 0;
  for (auto at = text.find(fragment); at != std::string::npos; at = text.find(fragment, at + 1))
    ++count;
  return count;
}

}  // namespace lockstep::test
