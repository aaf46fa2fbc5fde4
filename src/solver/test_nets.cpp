#include "solver/test_nets.h"

#include <glog/logging.h>

#include "solver/log_lines.h"

namespace lockstep::inline solver {

std::list<TestNet> plan_test_nets(const SolverConfig& config, const Context& context,
                                  const NetSetup& setup, const Net& training) {
  std::list<TestNet> tests;
  for (TestPlan& plan : config.test_plans()) {
    NetSetup own = config.net_setup(context.world.size(), proto::TEST, setup);
    own.net.whole_epochs = !plan.iterations;
    const TestNet& test = tests.emplace_back(std::move(plan), context, own, training);
    log_test_setup(static_cast<int>(tests.size()) - 1, test.net, test.iterations);
    if (test.iterations || test.net.info().epoch_size()) continue;
    if (config->test_net_size() + config->test_net_param_size() > 0) {
      fail("{}: this test net reads no data set, so the solver must give its test_iter.",
           test.net.description().file);
    }
    // Caffe tests nothing without test_iter, so its solvers may have a test_interval to spare.
    LOG(WARNING) << "Not testing: a net without a data set needs test_iter.";
    tests.pop_back();
  }
  return tests;
}

std::vector<Net*> nets_of(std::list<TestNet>& tests) {
  std::vector<Net*> nets;
  for (TestNet& test : tests) nets.push_back(&test.net);
  return nets;
}

}  // namespace lockstep::inline solver
