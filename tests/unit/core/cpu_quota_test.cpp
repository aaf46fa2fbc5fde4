// The CPU quotas of cgroups, read from a folder that plays /proc and /sys.
#include <limits>

#include "core/resource_limits.h"
#include "support/expect.h"
#include "support/played_host.h"

namespace lockstep::test {
namespace {

int threads_allowed_on(const PlayedHost& host) { return threads_within(cpu_quotas(host.root())); }

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu_quota)

BOOST_AUTO_TEST_CASE(the_tightest_ancestor_counts) {
  const PlayedHost host("0::/pods/pod_7/container\n", 10);
  host.set("pods/pod_7/container/cpu.max", "max 100000");
  host.set("pods/pod_7/cpu.max", "800000 100000");
  host.set("pods/pod_8/cpu.max", "100000 100000");
  BOOST_TEST(threads_allowed_on(host) == 8);
  host.set("pods/cpu.max", "60000 20000");
  BOOST_TEST(threads_allowed_on(host) == 3);
}

BOOST_AUTO_TEST_CASE(a_fraction_is_rounded_down_but_not_to_nothing) {
  const PlayedHost host("0::/\n", 10);
  host.set("cpu.max", "290000 100000");
  BOOST_TEST(threads_allowed_on(host) == 2);
  host.set("cpu.max", "25000 100000");
  BOOST_TEST(threads_allowed_on(host) == 1);
}

BOOST_AUTO_TEST_CASE(version_1_is_found_under_each_name_of_its_folder) {
  for (const auto& [controllers, folder] :
       {std::pair{"cpu", "cpu"}, {"cpu,cpuacct", "cpu,cpuacct"}, {"cpuacct,cpu", "cpu"}}) {
    const PlayedHost host(fmt::format("6:cpuset:/other\n5:{}:/job/task\n0::/\n", controllers), 10);
    const auto set_quota = [&host, mount = folder](const char* group, const char* microseconds) {
      host.set(fmt::format("{}/{}/cpu.cfs_quota_us", mount, group), microseconds);
      host.set(fmt::format("{}/{}/cpu.cfs_period_us", mount, group), "50000");
    };
    set_quota("job/task", "-1");
    set_quota("job", "200000");
    set_quota("other", "50000");
    BOOST_TEST(threads_allowed_on(host) == 4);
  }
}

BOOST_AUTO_TEST_CASE(a_container_finds_its_quota_at_the_mount_point) {
  const PlayedHost host("4:cpu,cpuacct:/docker/0123abcd\n", 10);
  host.set("cpu,cpuacct/cpu.cfs_quota_us", "600000");
  host.set("cpu,cpuacct/cpu.cfs_period_us", "100000");
  BOOST_TEST(threads_allowed_on(host) == 6);
}

BOOST_AUTO_TEST_CASE(a_file_without_a_quota_limits_nothing) {
  for (const char* text : {"max 100000", "", "100000", "100000 0", "9223372036854775807 1"}) {
    const PlayedHost host("0::/\n", 10);
    host.set("cpu.max", text);
    BOOST_TEST(threads_allowed_on(host) == std::numeric_limits<int>::max());
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
