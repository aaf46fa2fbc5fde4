#include <atomic>
#include <future>

#include "core/error.h"
#include "core/parallel.h"
#include "core/progress.h"
#include "core/progress_tracker.h"
#include "core/thread_pool.h"
#include "support/expect.h"

namespace lockstep::test {
BOOST_AUTO_TEST_SUITE(threads)

using namespace std::chrono_literals;

BOOST_AUTO_TEST_CASE(one_thread_runs_tasks_in_order_behind_a_bounded_queue) {
  std::vector<int> order;
  std::atomic<int> ended = 0;
  ThreadPool pool(1, 2);
  for (int i = 0; i < 6; ++i) {
    pool.submit([&, i](const std::stop_token& /*stop*/) {
      std::this_thread::sleep_for(2ms);
      order.push_back(i);
      ++ended;
    });
    BOOST_TEST(i + 1 - ended <= 3);  // One runs, and two wait.
  }
  pool.wait_until_idle();
  BOOST_TEST(order == (std::vector{0, 1, 2, 3, 4, 5}));
}

BOOST_AUTO_TEST_CASE(a_wait_rethrows_the_error_of_a_task) {
  ThreadPool pool(2);
  pool.submit([](const std::stop_token& /*stop*/) { fail("a bad task"); });
  expect_error([&] { pool.wait_until([] { return false; }); }, {"a bad task"});
}

BOOST_AUTO_TEST_CASE(a_parallel_loop_throws_the_error_of_its_lowest_index) {
  const auto body = [](Index i) {
    if (i == 5) std::this_thread::sleep_for(20ms);
    if (i >= 5) fail("index {}.", i);
  };
  for (const int threads : {1, 4}) expect_error([&] { parallel_for(99, threads, body); }, {"x 5."});
}

BOOST_AUTO_TEST_CASE(a_waiting_thread_reports_the_file_that_a_worker_is_stuck_on) {
  bool was_reported = false;
  std::jthread([&] {
    const ProgressTracker waiter;
    parallel_for(2, 2, [&](Index i) {
      const BlockingScope wait(WaitReason::File, "slow.jpg");
      for (int polls = 0; i == 1 && polls < 5000 && !was_reported; ++polls) {
        std::this_thread::sleep_for(2ms);
        was_reported = waiter.activity().what == "slow.jpg";
      }
    });
  }).join();
  BOOST_TEST(was_reported);
}

BOOST_AUTO_TEST_CASE(a_stuck_task_can_be_left_behind) {
  const auto has_started = std::make_shared<std::promise<void>>();
  const auto saw_stop = std::make_shared<std::promise<bool>>();
  std::promise<void> release;
  {
    ThreadPool pool(2);
    pool.submit([=, released = release.get_future().share()](const std::stop_token& stop) {
      has_started->set_value();
      released.wait();
      saw_stop->set_value(stop.stop_requested());
    });
    has_started->get_future().wait();
    pool.stop_within(10ms);
  }
  release.set_value();
  BOOST_TEST(saw_stop->get_future().get());
}

BOOST_AUTO_TEST_CASE(progress_gives_the_speed_and_the_time_left) {
  BOOST_TEST(training_progress_text({5, 90, 5130.4, 57}) ==
             "Iteration 5 of 90, 5130 images/s, 0:57 left");
  BOOST_TEST(training_progress_text({5, 90, 8.14, 3725}) ==
             "Iteration 5 of 90, 8.1 images/s, 1:02:05 left");
  BOOST_TEST(counting_progress_text({45, 90, 8.14, 57}, "files") ==
             "45 of 90 files (50%), 8.1 a second, 0:00:57 left");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
