// Runs a job to its end: passes signals on, restarts it after a fault, and clears up after it.
#pragma once

#include <functional>
#include <string>

#include "launcher/launch.h"

namespace lockstep::launcher {

using StatusPrinter = std::function<void(const std::string& line)>;

struct JobResult {
  int status = 0;     // 0, kStoppedEarly, or the status of the last failure.
  std::string fault;  // The message that the last failure sent on the fault channel, if any.
};

// Takes over the signals of this process, which must have only one thread.
JobResult supervise(const Launch& launch, int max_restarts, const StatusPrinter& print_status);

}  // namespace lockstep::launcher
