// The throttle of the CPU's threads, on a played clock.
#include "device/cpu/throttle.h"

#include "support/expect.h"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

// A machine on which regions stall if they have more threads than there are free cores.
struct PlayedLoad {
  // Returns the share of that time in which all free cores computed, and none stalled.
  double run_for(std::chrono::milliseconds time, int free_cores, int stalled_percent = 90) {
    constexpr std::chrono::microseconds kRegion = 1ms;
    std::chrono::microseconds well_used{};
    for (const auto end = now + time; now < end; now += kRegion) {
      const int threads = throttle.threads_for(shares, now);
      if (threads == free_cores) well_used += kRegion;
      if (threads > 1)
        throttle.record(now, kRegion, kRegion * (threads > free_cores ? stalled_percent : 0) / 100);
    }
    return std::chrono::duration<double>(well_used) / time;
  }

  int shares;
  cpu::ConcurrencyThrottle throttle = {};
  cpu::ConcurrencyThrottle::Clock::time_point now{1h};
};

}  // namespace

BOOST_AUTO_TEST_SUITE(concurrency_throttle)

BOOST_AUTO_TEST_CASE(short_bursts_and_small_stalls_cost_no_thread) {
  PlayedLoad load{8};
  for (int burst = 0; burst < 20; ++burst) {
    load.run_for(20ms, 1);
    BOOST_TEST(load.run_for(100ms, 8) == 1);
  }
  load.run_for(10s, 1, 30);
  BOOST_TEST(load.run_for(1s, 8) == 1);
}

BOOST_AUTO_TEST_CASE(threads_settle_at_the_free_cores_and_trials_grow_rare) {
  for (const auto& [shares, free_cores] : {std::pair{2, 1}, {64, 32}, {64, 1}, {5, 3}, {5, 1}}) {
    PlayedLoad load{shares};
    BOOST_TEST(load.run_for(1s, free_cores) > 0.75);
    BOOST_TEST(load.run_for(60s, free_cores) > 0.98);
  }
}

BOOST_AUTO_TEST_CASE(all_threads_return_when_the_load_ends) {
  PlayedLoad load{64};
  load.run_for(600s, 1);
  load.run_for(7s, 64);
  BOOST_TEST(load.run_for(10s, 64) == 1);

  // The long load is forgotten, and a short one is soon over.
  load.run_for(50ms, 32);
  BOOST_TEST(load.run_for(1s, 64) > 0.75);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
