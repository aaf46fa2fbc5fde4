#include "distributed/device_assignment.h"

#include "support/expect.h"

namespace lockstep::test {
namespace {

std::vector<RankInfo> sites_of(int hosts, int ranks_each, int gpus_each) {
  std::vector<RankInfo> sites;
  for (int host = 0; host < hosts; ++host) {
    RankInfo site{.host = "node" + std::to_string(host)};
    for (int gpu = 0; gpu < gpus_each; ++gpu) site.gpus.push_back(site.host + std::to_string(gpu));
    sites.insert(sites.end(), ranks_each, site);
  }
  return sites;
}

// The ranks of a host that shows the GPUs of that list.
std::vector<RankInfo> seeing(const std::string& visible, int gpus, int ranks) {
  std::vector<RankInfo> sites = sites_of(1, ranks, gpus);
  for (RankInfo& site : sites) site.visible = visible;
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
  const GpuAssignment placement = place_on_gpus({}, {{"node", {"a"}}, {"node", {"b"}}});
  BOOST_TEST(placement.ids == (Ids{0, 0}));
  BOOST_TEST(!placement.shared);
}

BOOST_AUTO_TEST_CASE(a_gpu_that_is_not_there_is_refused) {
  expect_error([] { place_on_gpus({2}, sites_of(1, 1, 2)); }, {"GPU 2", "sees 2 GPUs on node0"});
  expect_error([] { place_on_gpus({}, sites_of(1, 3, 2)); }, {"rank 2", "fewer ranks"});
}

BOOST_AUTO_TEST_CASE(bound_tasks_pass_over_the_list_and_know_that_peers_are_hidden) {
  const GpuAssignment placement = place_on_gpus({0, 1}, {{"node", {"a"}}, {"node", {"b"}}});
  BOOST_TEST(placement.ids == (Ids{0, 0}));
  BOOST_TEST(placement.hides_peers);
  expect_mentions(placement.warning, {"[0, 1] is not used"});
  BOOST_TEST(!place_on_gpus({}, sites_of(2, 2, 2)).hides_peers);
  expect_error([] { place_on_gpus({}, {{"node", {"a"}}, {"node", {"a"}}}); }, {"share", "--gres"});
}

BOOST_AUTO_TEST_CASE(errors_give_the_request_and_both_numbers_of_each_gpu) {
  expect_error(
      [] {
        place_on_gpus({0, 2}, seeing("0,2", 2, 2));
      },
      {"list [0, 2]", "visible 0 (physical 0), visible 1 (physical 2)"});
  expect_error([] { place_on_gpus({0, 1}, sites_of(1, 3, 2)); }, {"3 ranks", "[0, 1]", "2 GPUs"});
  expect_error([] { place_on_gpus({1}, seeing("GPU-8f", 1, 1)); }, {"visible 0 (GPU-8f)"});
}

BOOST_AUTO_TEST_CASE(the_launchers_physical_numbers_become_visible_ones) {
  BOOST_TEST(place_as_chosen({"7", "5"}, seeing("4,5,6,7", 4, 2)).ids == (Ids{3, 1}));
  BOOST_TEST(place_as_chosen({"2", "3", "any", "any"}, sites_of(2, 2, 4)).ids == (Ids{2, 3, 0, 1}));
  BOOST_TEST(place_as_chosen({"GPU-b"}, {{"node", {"GPU-a1", "GPU-b2"}}}).ids == Ids{1});
  expect_error([] { place_as_chosen({"0"}, seeing("4,5", 2, 1)); },
               {"physical GPU 0", "visible 0 (physical 4)"});
  expect_error([] { place_as_chosen({"0", "1"}, sites_of(1, 1, 2)); }, {"1 rank", "--starter"});
  expect_error([] { place_as_chosen({"1", "any"}, sites_of(1, 2, 2)); }, {"share"});
}

BOOST_AUTO_TEST_CASE(forgetting_mpirun_gives_the_command) {
  expect_mentions(place_on_gpus({0, 1, 2, 3}, sites_of(1, 1, 4), "trainer -solver s").warning,
                  {"mpirun -np 4 --bind-to none trainer -solver s"});
  expect_mentions(place_on_gpus({0, 1, 2}, sites_of(2, 2, 4)).warning, {"mpirun -np 6"});
  BOOST_TEST(place_on_gpus({0, 1}, sites_of(2, 2, 4)).warning.empty());
}

BOOST_AUTO_TEST_CASE(the_loader_leaves_a_core_to_a_gpu_and_stays_within_1_and_32) {
  const auto loaders = [](CoreSet cores, bool on_gpu) {
    return loader_thread_count(0, {{"a", {}, cores}, {"a", {}, cores}}, on_gpu);
  };
  BOOST_TEST(loaders(0xFF, false) == 4);
  BOOST_TEST(loaders(0xFF, true) == 3);
  BOOST_TEST(loaders(1, true) == 1);
  BOOST_TEST(loaders(CoreSet().set(), true) == 32);
}

BOOST_AUTO_TEST_CASE(threads_follow_the_mask_and_its_sharers) {
  const auto on = [](const char* host, unsigned mask) { return RankInfo{host, {}, mask}; };
  BOOST_TEST(thread_count(0, {on("a", 0xFF), on("a", 0xFF), on("b", 0xFF)}) == 4);
  BOOST_TEST(thread_count(1, {on("a", 0x0F), on("a", 0xF0)}) == 4);
  BOOST_TEST(thread_count(2, {on("a", 3), on("a", 3), on("a", 3)}) == 1);
}

BOOST_AUTO_TEST_CASE(threads_stay_within_a_quota) {
  const RankInfo limited{.host = "a", .cores = 0xFF, .quota_threads = 3};
  BOOST_TEST(thread_count(0, {limited}) == 3);
  BOOST_TEST(thread_count(0, {limited, limited, limited}) == 2);
  BOOST_TEST(loader_thread_count(0, {limited}, true) == 2);
  BOOST_TEST(!is_needlessly_pinned(0, {{.host = "a", .cores = 1, .quota_threads = 1}}, 8));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
