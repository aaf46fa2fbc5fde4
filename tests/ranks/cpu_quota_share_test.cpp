// How ranks divide the CPU quota of a cgroup that they share.
#include "distributed/cores.h"
#include "groups.h"
#include "support/expect.h"
#include "support/played_host.h"

namespace lockstep::test {

BOOST_AUTO_TEST_SUITE(cpu_quota_share)

// Ranks 0 and 1 are tasks of one job, and rank 2 is of another.
BOOST_AUTO_TEST_CASE(ranks_share_only_the_quotas_that_hold_them) {
  on_ranks(3, [](ProcessGroup& group) {
    const int rank = group.rank();
    const PlayedHost host(fmt::format("0::/job_{}/task_{}\n", rank / 2, rank), 10);
    if (group.is_root()) {
      host.set("cpu.max", "2100000 100000");
      host.set("job_0/cpu.max", "900000 100000");
      host.set("job_0/task_1/cpu.max", "200000 100000");
      host.set("job_1/cpu.max", "900000 100000");
    }
    const std::string common = group.all_gather((host.root() / "sys").string())[0];
    if (!group.is_root()) fs::create_directory_symlink(common, host.root() / "sys");
    const std::array expected{9 / 2, 2, 21 / 3};
    BOOST_TEST(threads_within_shared_quotas(group, host.root()) == expected.at(rank));
  });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
