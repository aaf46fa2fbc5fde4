// The results of BVLC Caffe and of its MPI fork, which tests/data/golden.tar.xz holds.
#pragma once

#include <string>

#include "cluster/rank.h"

namespace lockstep::test {

// Trains a solver case from its start, and again from Caffe's midway snapshot.
void expect_golden_solver(const std::string& name, const Rank& rank,
                          const std::string& changes = "");

}  // namespace lockstep::test
