// A loop whose rounds run on several threads.
#pragma once

#include <functional>

#include "lockstep/shape.h"

namespace lockstep::inline core {

// Calls `body` for each of [0, count). If calls throw, this throws what the lowest of them did.
void parallel_for(Index count, int threads, const std::function<void(Index)>& body);

// How many cores this process may run on.
int usable_cores();

}  // namespace lockstep::inline core
