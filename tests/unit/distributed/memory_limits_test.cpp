// The limits of cgroups, read from a folder that plays /proc and /sys.
#include "core/resource_limits.h"
#include "distributed/memory_share.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/played_host.h"

namespace lockstep::test {
namespace {

MemoryHeadroom spare_on(const PlayedHost& host, Index demanded_mebibytes = 0) {
  return spare_host_memory(solo(), {demanded_mebibytes << 20}, host.root());
}

}  // namespace

BOOST_AUTO_TEST_SUITE(memory_limits_of_a_host)

BOOST_AUTO_TEST_CASE(the_tightest_ancestor_counts_with_what_its_group_holds) {
  const PlayedHost host("0::/slurm/job_7/step_0/task_0\n", 10);
  host.set("slurm/job_7/step_0/task_0/memory.max", "max");
  host.set("slurm/job_7/step_0/memory.max", 400);
  host.set("slurm/job_7/memory.max", 500);
  host.set("slurm/job_8/memory.max", 20);
  BOOST_TEST(spare_on(host).bytes == (400 - 10) << 20);
  expect_mentions(spare_on(host).limit, {"/slurm/job_7/step_0 "});

  // Another step of the job holds 150 MiB, and its file cache gives way.
  host.set("slurm/job_7/memory.stat",
           fmt::format("anon {}\nfile {}\nshmem {}\nanon_thp 9", 140 << 20, 300 << 20, 20 << 20));
  BOOST_TEST(spare_on(host, 40).bytes == (500 - 160 - 40) << 20);
  expect_mentions(spare_on(host).limit, {"/slurm/job_7 "});

  host.set("slurm/memory.high", 100);
  BOOST_TEST(spare_on(host, 95).bytes == -(5 << 20));
}

BOOST_AUTO_TEST_CASE(version_1_is_read_beside_other_controllers) {
  const PlayedHost host("5:cpu,cpuacct:/other\n4:memory:/slurm/job_7\n0::/\n", 10);
  host.set("memory/memory.limit_in_bytes", "9223372036854771712");
  host.set("memory/other/memory.limit_in_bytes", 20);
  host.set("memory/slurm/job_7/memory.limit_in_bytes", 300);
  host.set("memory/slurm/job_7/memory.stat",
           fmt::format("rss 1\ntotal_cache {}\ntotal_rss {}\n", 200 << 20, 50 << 20));
  BOOST_TEST(spare_on(host).bytes == (300 - 50) << 20);
}

BOOST_AUTO_TEST_CASE(a_container_finds_its_group_at_the_mount_point) {
  {
    const PlayedHost second_version("0::/\n", 10);
    second_version.set("memory.max", 300);
    BOOST_TEST(spare_on(second_version).bytes == 290 << 20);
  }
  const PlayedHost host("4:memory:/docker/0123abcd\n", 10);
  host.set("memory/memory.limit_in_bytes", 300);
  BOOST_TEST(spare_on(host).bytes == 290 << 20);
  host.set("memory/memory.stat", fmt::format("hierarchical_memory_limit {}\n", 200 << 20));
  BOOST_TEST(spare_on(host).bytes == 190 << 20);
}

BOOST_AUTO_TEST_CASE(without_a_limit_the_machine_is_the_limit) {
  for (const char* groups : {"", "0::/user.slice\n", "garbage", "0::/../outside\n"}) {
    const PlayedHost host(groups, 10);
    host.set("user.slice/memory.max", "max");
    BOOST_TEST(memory_limits(host.root()).front().used == 10 << 20);
    BOOST_TEST(spare_on(host).limit == "this machine");
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
