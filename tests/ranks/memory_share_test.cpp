// How ranks divide the limit of a cgroup that they share.
#include "distributed/memory_share.h"

#include "groups.h"
#include "support/expect.h"
#include "support/played_host.h"

namespace lockstep::test {

BOOST_AUTO_TEST_SUITE(memory_share)

// Ranks 0 and 1 are tasks of one job, and rank 2 is of another.
BOOST_AUTO_TEST_CASE(ranks_share_only_the_cgroups_that_hold_them) {
  on_ranks(3, [](ProcessGroup& group) {
    const int rank = group.rank();
    const PlayedHost host(fmt::format("0::/job_{}/task_{}\n", rank / 2, rank), 10);
    const std::string common = group.all_gather((host.root() / "sys").string())[0];
    if (group.is_root()) {
      host.set("job_0/memory.max", 500);
      host.set("job_1/memory.max", 200);
    } else {
      fs::create_directory_symlink(common, host.root() / "sys");
    }
    // Rank 0 takes more than half of its job's memory, as the writer of snapshots may.
    const MemoryHeadroom spare =
        spare_host_memory(group, {(rank == 0 ? 300 : 100) << 20}, host.root());
    BOOST_TEST(spare.bytes == (rank < 2 ? (500 - 2 * 10 - 400) / 2 : 200 - 10 - 100) << 20);
    expect_mentions(spare.limit, {rank < 2 ? "which 2 ranks share" : "/job_1"});
  });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
