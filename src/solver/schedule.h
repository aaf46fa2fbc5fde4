// The learning rate of each iteration.
#pragma once

#include "solver/config.h"

namespace lockstep::inline solver {

class Schedule {
 public:
  // Throws Error for an unknown lr_policy, or one that lacks a field.
  explicit Schedule(const SolverConfig& config);

  float rate(int iteration) const;
  // How often "step" or "multistep" has lowered the rate by this iteration. Caffe reads it from
  // snapshots.
  int steps_taken(int iteration) const;

 private:
  const proto::SolverParameter& config_;
  double (*factor_)(const proto::SolverParameter&, int iteration);
};

}  // namespace lockstep::inline solver
