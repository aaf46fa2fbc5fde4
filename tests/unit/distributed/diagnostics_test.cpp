#include "distributed/diagnostics.h"

#include <fmt/ranges.h>

#include "core/error.h"
#include "support/devices.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

std::string joined(const Diagnostics& findings) {
  return fmt::format("{}", fmt::join(findings, "\n"));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(checkup)

BOOST_AUTO_TEST_CASE(a_failed_start_up_test_names_the_hosts_and_the_remedy) {
  struct Unreachable final : Transport {
    std::string description() const override { return "a fake"; }
    std::unique_ptr<Routine> plan(const Collective& /*sum*/) override { fail("no route to host."); }
  };
  Context context = make_context("cpu");
  context.world.bind(std::make_unique<Unreachable>());
  expect_error([&] { test_collectives(*context.device, context.world); },
               {host_name(), "no route", "NCCL_SOCKET_IFNAME", "NCCL_DEBUG"});
}

BOOST_AUTO_TEST_CASE(little_shared_memory_comes_with_its_remedy) {
  expect_mentions(joined(check_shared_memory(64 << 20)), {"64 MiB", "PROBLEM", "--shm-size"});
  BOOST_TEST(check_shared_memory(Index{8} << 30).size() == 1U);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
