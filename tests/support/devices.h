// The devices that numerical tests take as their parameter.
#pragma once

#include <boost/test/unit_test.hpp>
#include <string>
#include <vector>

#include "distributed/context.h"

namespace lockstep::test {

// "cpu", "shuffled" (see shuffled_device.h), and "gpu" where there is one. LOCKSTEP_TEST_DEVICE
// names one alone, which may also be "nccl": ranks on one GPU that pass for separate hosts.
std::vector<std::string> available_devices();
void announce_devices();
// A precondition: "gpu" is among them. If not, it says that the test is skipped.
boost::test_tools::assertion_result has_gpu(boost::unit_test::test_unit_id test);

// The ranks that this program was started with.
ProcessGroup& world();
ProcessGroup& solo();

Context make_context(const std::string& device, ProcessGroup& ranks = solo());

}  // namespace lockstep::test
