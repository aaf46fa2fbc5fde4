#include "cluster/placement.h"

#include "support/expect.h"

namespace lockstep::test {
namespace {

std::vector<Site> sites_of(int hosts, int ranks_each, int gpus_each) {
  std::vector<Site> sites;
  for (int host = 0; host < hosts; ++host) {
    Site site{.host = "node" + std::to_string(host)};
    for (int gpu = 0; gpu < gpus_each; ++gpu) site.gpus.push_back(site.host + std::to_string(gpu));
    sites.insert(sites.end(), ranks_each, site);
  }
  return sites;
}

using Ids = std::vector<int>;

}  // namespace

BOOST_AUTO_TEST_SUITE(placement)

BOOST_AUTO_TEST_CASE(each_rank_gets_a_gpu_of_its_own) {
  BOOST_TEST(place_on_gpus({}, sites_of(2, 2, 8)).ids == (Ids{0, 1, 0, 1}));
  BOOST_TEST(place_on_gpus({4, 5, 6, 7}, sites_of(1, 4, 8)).ids == (Ids{4, 5, 6, 7}));
  BOOST_TEST(!place_on_gpus({0, 1, 0, 1}, sites_of(2, 2, 8)).shared);
}

BOOST_AUTO_TEST_CASE(a_full_list_goes_by_rank_and_a_short_one_by_local_rank) {
  BOOST_TEST(place_on_gpus({0, 1, 1, 2}, sites_of(2, 2, 4)).ids == (Ids{0, 1, 1, 2}));
  BOOST_TEST(place_on_gpus({2, 3}, sites_of(2, 2, 4)).ids == (Ids{2, 3, 2, 3}));
}

BOOST_AUTO_TEST_CASE(a_gpu_is_shared_only_if_it_is_listed_twice) {
  BOOST_TEST(place_on_gpus({0, 0}, sites_of(1, 2, 1)).shared);
  expect_error([] { place_on_gpus({}, sites_of(1, 2, 1)); }, {"ranks 0 and 1", "--gpu 0,0"});
  expect_error([] { place_on_gpus({0}, sites_of(1, 2, 2)); }, {"node0 has 2 ranks", "[0]"});
}

BOOST_AUTO_TEST_CASE(tasks_that_are_bound_to_a_gpu_each_take_their_number_zero) {
  const GpuPlacement placement = place_on_gpus({}, {{"node", {"a"}}, {"node", {"b"}}});
  BOOST_TEST(placement.ids == (Ids{0, 0}));
  BOOST_TEST(!placement.shared);
}

BOOST_AUTO_TEST_CASE(a_gpu_that_is_not_there_is_refused) {
  expect_error([] { place_on_gpus({2}, sites_of(1, 1, 2)); }, {"GPU 2", "sees 2 GPUs on node0"});
  expect_error([] { place_on_gpus({}, sites_of(1, 3, 2)); }, {"rank 2", "fewer ranks"});
}

BOOST_AUTO_TEST_CASE(forgetting_mpirun_gives_the_command) {
  expect_mentions(place_on_gpus({0, 1, 2, 3}, sites_of(1, 1, 4)).warning, {"mpirun -np 4"});
}

BOOST_AUTO_TEST_CASE(threads_follow_the_mask_and_its_sharers) {
  const auto on = [](const char* host, unsigned mask) { return Site{host, {}, mask}; };
  BOOST_TEST(thread_count(0, {on("a", 0xFF), on("a", 0xFF), on("b", 0xFF)}) == 4);
  BOOST_TEST(thread_count(1, {on("a", 0x0F), on("a", 0xF0)}) == 4);
  BOOST_TEST(thread_count(2, {on("a", 3), on("a", 3), on("a", 3)}) == 1);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
