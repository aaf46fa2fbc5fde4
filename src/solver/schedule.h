// The learning rate of each iteration.
#pragma once

#include <string>
#include <vector>

#include "solver/config.h"

namespace lockstep::inline solver {

struct SchedulePolicy;

class Schedule {
 public:
  // Throws Error for an unknown lr_policy, or one that lacks a field.
  explicit Schedule(const SolverConfig& config);

  // Caffe takes a missing gamma or max_iter to be 0. These throw Error where that would end the
  // learning, in the middle of a run or from its start.
  void require_gamma() const;
  void require_max_iter() const;
  // A line for each field that keeps the rate from changing as its policy suggests, and for each
  // that has no effect.
  std::vector<std::string> likely_mistakes() const;

  float rate(int iteration) const;
  // How often "step" or "multistep" has lowered the rate by this iteration. Caffe reads it from
  // snapshots.
  int steps_taken(int iteration) const;

 private:
  const SolverConfig& config_;
  const SchedulePolicy* policy_;
};

}  // namespace lockstep::inline solver
