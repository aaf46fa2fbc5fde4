// Prints the FP32 operations a second that one core reaches with multiply-adds on registers alone.
// machine.py compiles it for the processor at hand, and runs a copy on each core.

#include <array>
#include <chrono>
#include <iostream>

namespace {

// Enough independent chains to hide the latency of each unit, and few enough to stay in registers.
#if defined(__AVX512F__)
constexpr int lanes = 16;
constexpr int chains = 24;
#elif defined(__AVX__)
constexpr int lanes = 8;
constexpr int chains = 12;
#else
constexpr int lanes = 4;
constexpr int chains = 24;
#endif
constexpr int repeats = 100'000;
constexpr double seconds = 0.2;

using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

// Volatile, so that the compiler can neither predict nor drop the sums.
volatile float opaque = 0.5F;

void multiply_add() {
  const Vector factor = Vector{} + opaque;
  std::array<Vector, chains> sums{};
  for (Vector& sum : sums) {
    sum += opaque;
  }
  for (int i = 0; i < repeats; ++i) {
#pragma GCC unroll 24
    for (Vector& sum : sums) {
      sum = sum * factor + factor;
    }
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < lanes; ++lane) {
      opaque = sum[lane] / 2;
    }
  }
}

}  // namespace

int main() {
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  double operations = 0;
  while (elapsed.count() < seconds) {
    multiply_add();
    operations += 2.0 * lanes * chains * repeats;
    elapsed = std::chrono::steady_clock::now() - start;
  }
  std::cout << operations / elapsed.count() << '\n';
}
