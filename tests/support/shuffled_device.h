// The CPU's routines and MPI's collectives at their least helpful. New memory is full of NaN,
// nothing runs until the host waits for it, and the streams then advance in a random order that
// their events allow.
#pragma once

#include <memory>

#include "device/device.h"

namespace lockstep::test {

struct Shuffling {
  unsigned seed = 0;
  // A planted fault: the stream that was made n-th ignores its waits.
  int deaf_stream = -1;
};

std::unique_ptr<Device> make_shuffled_device(const Shuffling& shuffling);

}  // namespace lockstep::test
