// A kernel, decoded from PTX into instructions that each act on a whole warp.
#pragma once

#include <array>
#include <cfenv>
#include <map>
#include <string>
#include <vector>

#include "simulator/footprint.h"

namespace lockstep::simulator::ptx {

inline constexpr int kWarpSize = 32;

// A bit for each thread of a warp.
using LaneMask = std::uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

// One register of each thread of a warp. A value of any type lies in the low bits.
struct alignas(64) Register {
  std::array<std::uint64_t, kWarpSize> lanes;
};

// Every kernel's first registers. Each of the four vectors has an x, a y and a z.
enum SpecialRegister {
  kThreadIndex = 0,
  kBlockSize = 3,
  kBlockIndex = 6,
  kGridSize = 9,
  kSink = 12,  // What PTX calls `_`.
  kSpecialRegisters,
};

// All of these lie in one range of addresses, so that `cvta` has nothing to convert.
enum class Space { Global, Parameter, Shared, Local, Constant, Generic };

inline constexpr Address kSpaceBytes = 1 << 28;
constexpr Address start_of(Space space) { return static_cast<int>(space) * kSpaceBytes; }

struct Instruction;
class Warp;
using Execute = void (*)(const Instruction&, Warp&, LaneMask);

enum class Flow { Next, Branch, Barrier, Exit };

struct Instruction {
  Flow flow = Flow::Next;
  Execute execute = nullptr;
  int rounding = FE_TONEAREST;
  int guard = -1;  // A predicate's register.
  bool is_guard_negated = false;
  int target = 0;  // Of a branch.

  // Registers, the result first. A load or store has its address first, and then its values.
  std::array<int, 14> operands{};
  int operand_count = 0;
  Space space = Space::Generic;
  Index offset = 0;  // From the address.

  std::string_view text;
};

// The variables of one state space, one after another.
struct Layout {
  struct Variable {
    Index offset;
    Index bytes;
  };

  std::vector<Variable> variables;
  Index bytes = 0;
};

struct Kernel {
  std::string name;  // As in C++, without namespaces.
  std::vector<Instruction> code;
  int most_threads = 1024;

  Layout parameters;
  Layout shared;
  Layout local;
  Layout constants;  // The module's tables.
  std::vector<std::byte> constant_bytes;

  int registers = kSpecialRegisters;
  std::map<std::uint64_t, int> literals;  // Each has a register, so all operands are alike.
  // One for each warp that has run at once. They are kept, since filling them takes long.
  std::vector<std::vector<Register>> register_files;
};

}  // namespace lockstep::simulator::ptx
