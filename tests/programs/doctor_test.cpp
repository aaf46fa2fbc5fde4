#include "programs/command.h"
#include "support/expect.h"

namespace lockstep::test {
BOOST_FIXTURE_TEST_SUITE(doctor, Scratch)

BOOST_AUTO_TEST_CASE(without_a_gpu_it_gives_the_reason_and_checks_the_cpu) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  const auto [status, report] = run_command("trainer doctor", 2);
  BOOST_TEST(status == 0);
  BOOST_TEST(occurrences(report, "PROBLEM: no GPU can be used, since ") == 1);
  expect_mentions(report,
                  {"MPI: ", "oneDNN: ", "Shared memory: ", "Rank 1: ", "All-reduce: correct"});
  BOOST_TEST(run_command("trainer doctor").status == 0);
  BOOST_TEST(run_command("trainer doctor --gpu 0").status == 1);
  BOOST_TEST(run_command("trainer device_query --gpu 0").status == 1);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
