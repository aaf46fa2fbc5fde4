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

// Throws Error, on all ranks, with the first line that differs and the two ranks that have it so.
void require_agreement(ProcessGroup& world, const std::vector<ConfigEntry>& facts,
                       const char* remedy = kSameFilesRemedy);

}  // namespace lockstep::inline distributed
