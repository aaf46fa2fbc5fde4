#include "core/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>

#include "core/resource_limits.h"
#include "core/thread_pool.h"

namespace lockstep::inline core {

void parallel_for(Index count, int threads, const std::function<void(Index)>& body) {
  std::atomic<Index> next = 0;
  std::mutex mutex;
  std::map<Index, std::exception_ptr> failures;
  const auto work = [&] {
    for (Index i = next++; i < count; i = next++) {
      try {
        body(i);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        failures[i] = std::current_exception();
      }
    }
  };
  threads = static_cast<int>(std::min<Index>(threads, count));
  if (threads > 1) {
    ThreadPool pool(threads);
    for (int i = 0; i < threads; ++i) pool.submit([&](const std::stop_token& /*stop*/) { work(); });
    pool.wait_until_idle();
  } else {
    work();
  }
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
}

int usable_cores() {
  cpu_set_t mask;
  const int cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
  return std::min(cores, threads_within(cpu_quotas()));
}

}  // namespace lockstep::inline core
