#include "runtime/step.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/forwarding_device.h"
#include "support/shuffled_device.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

class CountingDevice final : public ForwardingDevice {
 public:
  Buffer allocate(Index bytes, Memory memory) override {
    ++allocations;
    return ForwardingDevice::allocate(bytes, memory);
  }

  int allocations = 0;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(schedule)

BOOST_AUTO_TEST_CASE(a_step_waits_for_the_last_conflict_on_the_other_lane) {
  const std::array<std::byte, 30> memory{};
  std::vector<Step> steps;
  const auto add = [&](StreamId stream_id, int start, bool writes) {
    steps.push_back({.accesses = {{&memory[start], 10, writes}}, .stream_id = stream_id});
  };
  add(StreamId::Compute, 0, true);
  add(StreamId::Compute, 10, false);
  add(StreamId::Background, 5, false);  // Reads what 0 wrote, and shares a read with 1.
  add(StreamId::Compute, 15, true);     // Touches nothing of 2.
  add(StreamId::Compute, 0, true);      // Reuses what 2 reads.
  add(StreamId::Compute, 5, true);      // Is already behind 2.
  order_across_streams(steps);
  std::vector<int> waits;
  for (const Step& step : steps) waits.push_back(step.waits_for);
  BOOST_TEST(waits == (std::vector{-1, -1, 0, -1, 2, -1}));
}

BOOST_AUTO_TEST_CASE(nothing_is_allocated_after_the_first_iteration) {
  const SmoothProject project;
  const Context context{solo(), std::make_unique<CountingDevice>()};
  Solver solver(project.config("test_interval: 2 display: 3 iter_size: 2"), context);
  solver.step(1);
  const int& allocations = static_cast<CountingDevice&>(*context.device).allocations;
  const int at_first = allocations;
  solver.step(8);
  BOOST_TEST(allocations == at_first);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
