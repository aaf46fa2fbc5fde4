// Reading the flags that are defined under tools/, and describing them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "distributed/context.h"

namespace lockstep {

struct FlagHelp {
  std::string name;
  std::string text;
};

// Sets the flags, and returns the positional arguments. Throws Error for a mistake.
std::vector<std::string> parse_flags(std::span<char*> words);
bool flag_is_given(const char* name);

enum class FlagOwner { Program, Log };

// The names of the flags that the command line has set, among the program's own flags or glog's.
std::vector<std::string> given_flags(FlagOwner owner);

// The device that --cpu and --gpu ask for, or `otherwise` if neither is given.
DeviceRequest device_from_flags(bool cpu, const std::string& gpu, DeviceRequest otherwise = {});

// Prints `usage`, then a line for each of the program's flags and for each entry of `more`.
void print_usage(const char* usage, const std::vector<FlagHelp>& more = {});
// Rewrites the commands that a message suggests to the names that this user types: once Lockstep is
// installed, `trainer` becomes `lockstep-trainer`.
std::string with_own_names(std::string message);
std::string version_text();
void print_version();

}  // namespace lockstep
