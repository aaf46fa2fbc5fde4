#include "core/parallel.h"

#include <sched.h>

#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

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
  std::vector<std::jthread> helpers;
  for (int i = 1; i < std::min<Index>(threads, count); ++i) helpers.emplace_back(work);
  work();
  helpers.clear();
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
}

int usable_cores() {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
}

}  // namespace lockstep::inline core
