// Checking that all ranks were given the same thing.
#pragma once

#include <string>
#include <vector>

#include "distributed/process_group.h"

namespace lockstep::inline distributed {

struct ConfigEntry {
  std::string subject;  // Such as "net.prototxt:12: layer ...".
  std::string text;
};

inline constexpr const char* kSameFilesRemedy = "Give all hosts the same files and arguments.";

// Unless all ranks have the same entries, throws Error on all of them. The message shows the first
// line that differs, as two of the ranks have it.
void require_agreement(ProcessGroup& world, const std::vector<ConfigEntry>& entries,
                       const char* remedy = kSameFilesRemedy);

}  // namespace lockstep::inline distributed
