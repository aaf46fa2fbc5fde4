// The learning rate of each iteration.
#pragma once

#include "solver/config.h"

namespace lockstep {

class Schedule {
 public:
  // Throws Error for an unknown lr_policy, or one that lacks a field.
  explicit Schedule(const SolverConfig& config);

  // Call it once for each iteration, in order.
  float rate(int iteration);

  int current_step = 0;  // How many steps "step" or "multistep" has taken. Snapshots hold it.

 private:
  const proto::SolverParameter& config_;
  double (*factor_)(const proto::SolverParameter&, int iteration, int& step);
};

}  // namespace lockstep
