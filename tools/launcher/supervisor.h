// Runs a job to its end: passes signals on, restarts it after a fault, and clears up after it.
#pragma once

#include <functional>
#include <string>

#include "launcher/launch.h"

namespace lockstep::launcher {

using Announcer = std::function<void(const std::string& line)>;

// Returns 0, kStoppedEarly, or the status of the last failure. It takes over the signals of this
// process, which must have one thread.
int supervise(const Launch& launch, int max_restarts, const Announcer& say);

}  // namespace lockstep::launcher
