// The numbers that change from one pass of a program to the next.
#pragma once

#include "lockstep/shape.h"

namespace lockstep {

// Kernels read them from device memory, so a program's steps never change.
struct PassScalars {
  Index position = 0;  // Of the global batch, in the stream of samples.
  float rate = 0;
  float bias_correction = 1;  // Adam's.
  float average_decay = 0;
};

}  // namespace lockstep
