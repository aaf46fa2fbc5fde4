#include "runtime/step.h"

#include <array>
#include <functional>

namespace lockstep::inline runtime {
namespace {

bool conflict(const Step& first, const Step& second) {
  constexpr std::less kBefore;
  for (const MemoryAccess& a : first.accesses) {
    for (const MemoryAccess& b : second.accesses) {
      const bool overlap =
          kBefore(a.start, b.start + b.bytes) && kBefore(b.start, a.start + a.bytes);
      if (overlap && (a.writes || b.writes)) return true;
    }
  }
  return false;
}

}  // namespace

void order_across_streams(std::span<Step> steps) {
  // For each stream, its steps that the other stream has not yet waited for.
  std::array<std::vector<int>, kStreamCount> unordered;
  for (int i = 0; i < std::ssize(steps); ++i) {
    const int stream_id = static_cast<int>(steps[i].stream_id);
    std::vector<int>& others = unordered[1 - stream_id];
    for (auto other = others.rbegin(); other != others.rend(); ++other) {
      if (!conflict(steps[*other], steps[i])) continue;
      steps[i].waits_for = *other;
      others.erase(others.begin(), other.base());
      break;
    }
    unordered[stream_id].push_back(i);
  }
}

}  // namespace lockstep::inline runtime
