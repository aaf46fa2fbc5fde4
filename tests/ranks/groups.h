// Jobs of several sizes within one mpirun.
#pragma once

#include <fmt/format.h>

#include <functional>

#include "support/devices.h"

namespace lockstep::test {

// Runs `body` on the first `count` ranks, while the others wait. Under a smaller mpirun it says
// that it is skipped.
inline void on_ranks(int count, const std::function<void(ProcessGroup&)>& body) {
  if (count > world().size()) {
    if (world().is_root()) fmt::print("SKIPPED: a part that needs {} ranks\n", count);
    return;
  }
  const bool takes_part = world().rank() < count;
  const auto group = world().split(takes_part ? 0 : 1);
  if (takes_part) body(*group);
  world().barrier();
}

}  // namespace lockstep::test
