// A solver's test nets, which share the weights of its training net.
#pragma once

#include <list>

#include "net/net_runner.h"
#include "solver/config.h"

namespace lockstep::inline solver {

struct TestNet {
  TestNet(TestPlan plan, const Context& context, const NetSetup& setup, const Net& training)
      : net(std::move(plan.net), context, setup, &training), iterations(plan.iterations) {}

  Net net;
  NetRunner runner{net};
  std::optional<int> iterations;  // Unset: each sample once.
};

// Returns the nets that the solver tests with. They are planned, but not allocated.
std::list<TestNet> plan_test_nets(const SolverConfig& config, const Context& context,
                                  const NetSetup& setup, const Net& training);

std::vector<Net*> nets_of(std::list<TestNet>& tests);

}  // namespace lockstep::inline solver
