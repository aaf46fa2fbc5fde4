// The steps of a tile program. Each is a function that ends by jumping to the next one, with the
// accumulator as its arguments, which the calling convention keeps in vector registers.
#pragma once

#include <array>
#include <utility>

#include "device/cpu/simd/vectors.h"
#include "device/cpu/tile_program.h"
#include "kernels/skeleton.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

// Returns one vector of the new accumulator.
template <int Opcode>
Vector step_vector(Vector held, float* first, const float* second) {
  using Floats = Pack<kWidth>;
  constexpr Lanes<kWidth> kLanes{0};
  Floats result;
  result.lanes = held;
  if constexpr (Opcode == TileStep::Load) {
    result = kLanes.load(first);
  } else if constexpr (Opcode == TileStep::Save) {
    kLanes.store(first, result);
  } else if constexpr (Opcode == TileStep::AddTo) {
    kLanes.store(first, Sum::combine(kLanes.load(first), result));
  } else if constexpr (Opcode == TileStep::MaximizeIn) {
    kLanes.store(first, Largest::combine(kLanes.load(first), result));
  } else if constexpr (Opcode == TileStep::RoundToBFloat16) {
    result.round_to(BFloat16());
  } else if constexpr (Opcode == TileStep::RoundToFloat16) {
    result.round_to(Float16());
  } else {
    constexpr int kPlace = (Opcode - TileStep::FirstApply) % 3;
    constexpr auto kFunction = static_cast<Function>((Opcode - TileStep::FirstApply) / 3);
    result = evaluate<Floats>(kFunction, [&](int i) {
      return i == kPlace ? result : kLanes.load(i == (kPlace == 0 ? 1 : 0) ? first : second);
    });
  }
  return result.lanes;
}

inline constexpr int kPairable = kPairing.size();
inline constexpr int kOpcodes = TileStep::kFirstPair + kPairable * kPairable;

constexpr bool is_step(int opcode) {
  if (opcode >= TileStep::kFirstPair) return true;
  const int apply = opcode - TileStep::FirstApply;
  return apply < 0 ? opcode != TileStep::Stop
                   : apply % 3 < operand_count(static_cast<Function>(apply / 3));
}

// The steps for a block of as many vectors as there are numbers `K`.
template <int... K>
struct BlockSteps {
  template <int>
  using Register = Vector;
  using Handler = void(const TileStep*, float* const*, Index, Register<K>...);

  // Runs whole blocks from `offset` on, and returns where they end.
  static Index run(const TileStep* steps, float* const* slots, Index offset, Index end) {
    constexpr Index kFloats = sizeof...(K) * kWidth;
    for (; offset + kFloats <= end; offset += kFloats)
      kHandlers[steps->opcode](steps, slots, offset, Register<K>{}...);
    return offset;
  }

 private:
  static void stop(const TileStep* /*step*/, float* const* /*slots*/, Index /*offset*/,
                   Register<K>... /*held*/) {}

  template <int Opcode>
  static float* block_of(const TileStep& step, int slot, float* const* slots, Index offset) {
    constexpr Index kFloatsAhead = 1024;  // About the next tile.
    float* const block = slots[step.slots[slot]] + (offset & step.masks[slot]);
    if (step.streams[slot]) {
      for (Index line = 0; line < Index{sizeof...(K)} * kWidth; line += kLine)
        __builtin_prefetch(block + kFloatsAhead + line, Opcode == TileStep::Save);
    }
    return block;
  }

  // The step's slots for this opcode start at `slot`.
  template <int Opcode>
  static void compute(const TileStep& step, int slot, float* const* slots, Index offset,
                      Register<K>&... held) {
    float* const first = block_of<Opcode>(step, slot, slots, offset);
    const bool has_two = Opcode >= TileStep::apply(Function::Where, 0);
    const float* const second = has_two ? block_of<Opcode>(step, 1, slots, offset) : first;
    ((held = step_vector<Opcode>(held, first + K * kWidth, second + K * kWidth)), ...);
  }

  template <int Opcode>
  [[gnu::flatten]] static void handle(const TileStep* step, float* const* slots, Index offset,
                                      Register<K>... held) {
    if constexpr (Opcode < TileStep::kFirstPair) {
      compute<Opcode>(*step, 0, slots, offset, held...);
    } else {
      constexpr int kPair = Opcode - TileStep::kFirstPair;
      compute<kPairing[kPair / kPairable]>(*step, 0, slots, offset, held...);
      ((held = in_register(held)), ...);  // A fused multiply-add would round otherwise.
      compute<kPairing[kPair % kPairable]>(*step, 1, slots, offset, held...);
    }
    kHandlers[step[1].opcode](step + 1, slots, offset, held...);
  }

  template <int Opcode>
  static constexpr Handler* handler_of() {
    if constexpr (is_step(Opcode)) return handle<Opcode>;
    return stop;
  }

  static const std::array<Handler*, kOpcodes> kHandlers;
};

template <int... K>
constinit const std::array<typename BlockSteps<K...>::Handler*, kOpcodes>
    BlockSteps<K...>::kHandlers = []<int... Opcodes>(std::integer_sequence<int, Opcodes...>) {
      return std::array{handler_of<Opcodes>()...};
    }(std::make_integer_sequence<int, kOpcodes>());

// Runs the steps over the first `count` floats of the slots, and on to the end of a vector.
inline void run_steps(const TileStep* steps, float* const* slots, Index count) {
  const Index end = round_up(count, kWidth);
  Index offset = BlockSteps<0, 1, 2, 3, 4, 5, 6, 7>::run(steps, slots, 0, end);
  offset = BlockSteps<0, 1, 2, 3>::run(steps, slots, offset, end);
  BlockSteps<0>::run(steps, slots, offset, end);
}

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
