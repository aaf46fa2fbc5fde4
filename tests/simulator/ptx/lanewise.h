// Makes an instruction of a function of one thread's values.
#pragma once

#include <type_traits>
#include <utility>

#include "simulator/ptx/warp.h"

namespace lockstep::simulator::ptx {

template <class T>
T from_bits(std::uint64_t bits) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<T>(static_cast<std::uint32_t>(bits));
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<T>(bits);
  else if constexpr (std::is_same_v<T, bool>)
    return (bits & 1) != 0;
  else
    return static_cast<T>(bits);
}

// An integer is extended by its sign, since PTX lets a register be wider than its value.
template <class T>
std::uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<std::uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<std::uint64_t>(value);
  else
    return static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
}

template <class Visit>
void for_each_lane(LaneMask lanes, Visit visit) {
  if (lanes == kAllLanes) {
#pragma omp simd
    for (int lane = 0; lane < kWarpSize; ++lane) visit(lane);
  } else {
    for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
  }
}

template <class Function, class Result, class... Arguments>
void apply_to_lanes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    std::uint64_t* const results = warp.lanes_of(instruction.operands[0]);
    const std::array sources{warp.lanes_of(instruction.operands[I + 1])...};
    for_each_lane(lanes, [=](int lane) {
      results[lane] =
          to_bits(static_cast<Result>(Function()(from_bits<Arguments>(sources[I][lane])...)));
    });
  }(std::index_sequence_for<Arguments...>());
}

// `function` has no state.
template <class Result, class... Arguments>
Execute lanewise(auto function) {
  return apply_to_lanes<decltype(function), Result, Arguments...>;
}

}  // namespace lockstep::simulator::ptx
