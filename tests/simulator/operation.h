// One piece of work for a GPU: a kernel, a copy, a library's call or a collective.
#pragma once

#include <functional>
#include <string>

#include "simulator/memory.h"

namespace lockstep::simulator {

struct Operation {
  std::string name;
  Index bytes = 0;  // That it moves to and from memory. Known for kernels only when counting.
  std::function<void(MemoryAccess&)> run;
  bool computes = false;  // It does more than move memory.

  // A collective has these in place of `run`. It is polled until it returns true.
  std::function<bool(MemoryAccess&)> poll;
  const void* communicator = nullptr;
};

}  // namespace lockstep::simulator
