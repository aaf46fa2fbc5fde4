// A loop whose iterations run on a ThreadPool.
#pragma once

#include <functional>

#include "lockstep/shape.h"

namespace lockstep::inline core {

// Calls `body` for each of [0, count). After a call has thrown, no new one starts, and this
// rethrows the exception of the lowest index.
void parallel_for(Index count, int threads, const std::function<void(Index)>& body);

// How many cores this process can keep busy: those that it may run on, within its CPU quotas.
int usable_cores();

}  // namespace lockstep::inline core
