// Prints the bytes a second that one core reads from an array much larger than its caches.
// machine.py compiles it for the processor at hand, and runs a copy on each core.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <vector>

namespace {

constexpr std::size_t words = std::size_t{1} << 25;
// A core's prefetchers follow several streams faster than one.
constexpr std::size_t streams = 4;
constexpr double seconds = 0.5;

volatile std::uint64_t opaque = 1;

void read_all(const std::vector<std::uint64_t>& array) {
  std::uint64_t sum = 0;
  constexpr std::size_t length = words / streams - 72;  // So they start in different cache sets.
  for (std::size_t i = 0; i < length; ++i) {
    for (std::size_t stream = 0; stream < streams; ++stream) {
      sum += array[stream * length + i];
    }
  }
  opaque = sum;
}

}  // namespace

int main() {
  const std::vector<std::uint64_t> array(words, std::uint64_t{opaque});
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  double bytes = 0;
  while (elapsed.count() < seconds) {
    read_all(array);
    bytes += words * sizeof(std::uint64_t);
    elapsed = std::chrono::steady_clock::now() - start;
  }
  std::cout << bytes / elapsed.count() << '\n';
}
