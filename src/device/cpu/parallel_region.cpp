#include "device/cpu/parallel_region.h"

#include <omp.h>

#include <algorithm>
#include <ctime>
#include <vector>

namespace lockstep::cpu {
namespace {

using Clock = ConcurrencyThrottle::Clock;

// Longer than it takes to wake a thread, and shorter than a time slice of the scheduler.
constexpr std::chrono::microseconds kShortestStall(500);
// Reading a thread's processor time is a system call, which the shortest regions would feel. So
// threads are timed only in this many regions after one that was long enough to hold a stall.
constexpr int kTimedRegions = 256;
// Even then, a reading serves for this long. Its error is too small to pass for a stall.
constexpr auto kOldestReading = kShortestStall / 2;

Clock::duration processor_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Clock::duration recent_processor_time(Clock::time_point now) {
  thread_local Clock::time_point read_at;
  thread_local Clock::duration reading;
  if (now - read_at > kOldestReading) {
    reading = processor_time();
    read_at = now;
  }
  return reading;
}

// How long one thread took for its shares.
struct ThreadTimes {
  Clock::duration elapsed;
  Clock::duration on_processor;
};

// A stall is time in which half of the threads had nothing to do, and which the slowest thread's
// work does not explain. So uneven shares are no stall, nor is a load that slows all threads alike.
Clock::duration stall_of(Clock::duration length, std::vector<ThreadTimes>& times) {
  const auto median = times.begin() + (std::ssize(times) - 1) / 2;
  std::ranges::nth_element(times, median, {}, &ThreadTimes::elapsed);
  const ThreadTimes slowest = std::ranges::max(times, {}, &ThreadTimes::on_processor);
  const Clock::duration stall = length - std::max(median->elapsed, slowest.on_processor);
  return stall < kShortestStall ? Clock::duration{} : stall;
}

void run_team(int threads, int shares, const auto& body) {
#pragma omp parallel num_threads(threads)
  body(RegionThread{omp_get_thread_num(), omp_get_num_threads(), shares});
}

}  // namespace

ConcurrencyThrottle& own_throttle() {
  thread_local ConcurrencyThrottle throttle;
  return throttle;
}

void parallel_region(int shares, void (*call)(const void* body, RegionThread thread),
                     const void* body) {
  thread_local int regions_to_time = 0;
  const auto work = [=](RegionThread thread) { call(body, thread); };
  if (shares == 1) return run_team(1, shares, work);
  const Clock::time_point start = Clock::now();
  const int threads = own_throttle().threads_for(shares, start);
  if (threads == 1) return run_team(1, shares, work);

  std::vector<ThreadTimes> times(regions_to_time > 0 ? threads : 0);
  if (times.empty()) {
    run_team(threads, shares, work);
  } else {
    run_team(threads, shares, [&](RegionThread thread) {
      const Clock::time_point own_start = Clock::now();
      const Clock::duration used_before = recent_processor_time(own_start);
      work(thread);
      const Clock::duration elapsed = Clock::now() - own_start;
      times[thread.number] = {elapsed, elapsed < kOldestReading
                                           ? elapsed
                                           : std::min(elapsed, processor_time() - used_before)};
    });
  }
  const Clock::duration length = Clock::now() - start;
  own_throttle().record(start, length, times.empty() ? Clock::duration{} : stall_of(length, times));
  regions_to_time = length >= kShortestStall ? kTimedRegions : std::max(regions_to_time - 1, 0);
}

}  // namespace lockstep::cpu
