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

// Sets the flags, and returns the other words. Throws Error for a mistake.
std::vector<std::string> parse_flags(std::span<char*> words);
bool flag_is_given(const char* name);

enum class FlagOwner { Program, Log };

// The names of those that the command line has set, among the program's own flags or glog's.
std::vector<std::string> given_flags(FlagOwner owner);

// What the values of --cpu and --gpu ask for, or `otherwise` if they ask for nothing.
DeviceRequest device_from_flags(bool cpu, const std::string& gpu, DeviceRequest otherwise = {});

// `usage`, and a line for each of our flags and of `more`.
void print_usage(const char* usage, const std::vector<FlagHelp>& more = {});
// With the commands that it suggests as this user types them: `lockstep-trainer`, once installed.
std::string with_own_names(std::string message);
std::string version_text();
void print_version();

}  // namespace lockstep
