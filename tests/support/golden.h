// The results of BVLC Caffe and of its MPI fork, which tests/fixtures/golden.tar.xz holds.
#pragma once

#include <string>

#include "distributed/context.h"

namespace lockstep::test {

// Trains a solver case from its start, and again from Caffe's midway snapshot.
void expect_golden_solver(const std::string& name, const Context& context,
                          const std::string& changes = "");

}  // namespace lockstep::test
