#include "distributed/stall.h"

#include <thread>

#include "support/expect.h"

namespace lockstep::test {
namespace {

// All have waited for ten seconds in one collective.
std::vector<RankState> waiting_ranks() {
  const Activity activity{WaitReason::Ranks, "the all-reduce of \"bn\"", 812};
  return {{0, "a", activity, 10}, {1, "a", activity, 10}, {2, "b", activity, 10}};
}

}  // namespace

BOOST_AUTO_TEST_SUITE(stalls)

BOOST_AUTO_TEST_CASE(a_job_is_not_stalled_while_any_rank_advances) {
  std::vector<RankState> ranks = waiting_ranks();
  BOOST_TEST(stalled_seconds(ranks) == 10);
  ranks[1].idle_seconds = 0;
  BOOST_TEST(stalled_seconds(ranks) == 0);
  ranks[2].silent_seconds = 7;
  BOOST_TEST(stalled_seconds(ranks) == 7);
  ranks[1].activity.awaited = WaitReason::Snapshot;
  BOOST_TEST(stalled_seconds(ranks) == 0);
}

BOOST_AUTO_TEST_CASE(the_rank_that_holds_up_the_others_is_named) {
  const auto with_last = [](const Activity& activity, double silence) {
    std::vector<RankState> ranks = waiting_ranks();
    ranks[2] = {2, "b", activity, 10 - silence, silence};
    return describe_stall(ranks, 10);
  };
  const std::string missed =
      "rank 2 (b) did not reach the all-reduce of \"bn\" in iteration 812 within 10 s";
  expect_mentions(with_last({WaitReason::Ranks, "something older", 700}, 10),
                  {missed, "does not answer"});
  expect_mentions(with_last({WaitReason::Sample, "list:3, /a.jpg"}, 0),
                  {missed, "loader", "list:3, /a.jpg"});
  expect_mentions(with_last({WaitReason::File, "/mean"}, 0), {missed, "/mean"});
  expect_mentions(with_last({WaitReason::Device}, 0), {missed, "GPU"});
  expect_mentions(with_last({}, 0), {missed, "blocked"});
}

BOOST_AUTO_TEST_CASE(if_all_ranks_wait_the_network_is_suspect) {
  expect_mentions(describe_stall(waiting_ranks(), 10),
                  {"on a, b within", "NCCL_SOCKET_IFNAME", "NCCL_DEBUG"});
}

BOOST_AUTO_TEST_CASE(ranks_in_different_waits_or_on_one_host_may_be_out_of_step) {
  std::vector<RankState> ranks = waiting_ranks();
  BOOST_TEST(describe_stall(ranks, 10).find("same calls") == std::string::npos);
  expect_mentions(describe_stall(std::span(ranks).first(2), 10), {"same calls"});
  ranks[2].activity.what = "a broadcast";
  expect_mentions(describe_stall(ranks, 10), {"rank 2 (b) is in a broadcast", "same calls"});
}

BOOST_AUTO_TEST_CASE(a_request_to_stop_shortens_only_a_wait_for_what_is_stuck) {
  std::vector<RankState> ranks = waiting_ranks();
  ranks[1].stop_grace_seconds = 5;
  ranks[2].activity.awaited = WaitReason::Device;
  BOOST_TEST(allowed_seconds(ranks, 600) == 600);
  ranks[2].activity.awaited = WaitReason::Sample;
  BOOST_TEST(allowed_seconds(ranks, 600) == 5);
}

BOOST_AUTO_TEST_CASE(computing_is_progress_but_spinning_in_a_wait_is_not) {
  const auto spin = [] {
    for (const std::clock_t end = std::clock() + CLOCKS_PER_SEC / 20; std::clock() < end;) continue;
  };
  std::thread([&] {
    ProgressTracker tracker;
    spin();
    BOOST_TEST(tracker.has_advanced());
    const BlockingScope wait(WaitReason::Ranks, "a sum");
    BOOST_TEST(tracker.has_advanced());
    spin();
    BOOST_TEST(!tracker.has_advanced());
    BOOST_TEST(tracker.activity().what == "a sum");
  }).join();
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
