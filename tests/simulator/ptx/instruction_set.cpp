#include "simulator/ptx/instruction_set.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>

#include "kernels/half.h"
#include "simulator/fault.h"
#include "simulator/ptx/lanewise.h"

namespace lockstep::simulator::ptx {
namespace {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t;
using std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

// An instruction is known only if decoding it takes every one of its modifiers.
class Opcode {
 public:
  explicit Opcode(const Words& words)
      : name(words[0]), modifiers_(words.begin() + 1, words.end()) {}

  bool take(std::string_view modifier) {
    const auto found = std::ranges::find(modifiers_, modifier);
    if (found == modifiers_.end()) return false;
    modifiers_.erase(found);
    return true;
  }

  // The types come last.
  std::string_view take_last() {
    if (modifiers_.empty()) return "";
    const std::string_view last = modifiers_.back();
    modifiers_.pop_back();
    return last;
  }

  bool is_used_up() const { return modifiers_.empty(); }

  const std::string_view name;

 private:
  Words modifiers_;
};

// These call `choose.template operator()<T>()` for the type of that name. Null for another name.
Execute for_integer(std::string_view type, auto choose) {
  if (type == "s16") return choose.template operator()<int16_t>();
  if (type == "s32") return choose.template operator()<int32_t>();
  if (type == "s64") return choose.template operator()<int64_t>();
  if (type == "u16" || type == "b16") return choose.template operator()<uint16_t>();
  if (type == "u32" || type == "b32") return choose.template operator()<uint32_t>();
  if (type == "u64" || type == "b64") return choose.template operator()<uint64_t>();
  return nullptr;
}

Execute for_integer_or_byte(std::string_view type, auto choose) {
  if (type == "s8") return choose.template operator()<int8_t>();
  if (type == "u8" || type == "b8") return choose.template operator()<uint8_t>();
  return for_integer(type, choose);
}

Execute for_float(std::string_view type, auto choose) {
  if (type == "f32") return choose.template operator()<float>();
  return type == "f64" ? choose.template operator()<double>() : nullptr;
}

Execute for_number(std::string_view type, auto choose) {
  return type.starts_with('f') ? for_float(type, choose) : for_integer(type, choose);
}

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

// The exact product. Integers multiply and add as unsigned ones, which wrap as a GPU's do.
template <class T>
auto wide_product(T a, T b) {
  using Wide = std::conditional_t<sizeof(T) == 8, __int128_t, int64_t>;
  using Unsigned = std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>;
  return static_cast<Unsigned>(static_cast<Wide>(a)) * static_cast<Unsigned>(static_cast<Wide>(b));
}

template <class T>
Execute integer_product(Opcode& opcode) {
  using Wide = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
  const bool adds = opcode.name == "mad";
  if (opcode.take("lo")) {
    return adds ? lanewise<T, T, T, T>([](uint64_t a, uint64_t b, uint64_t c) { return a * b + c; })
                : lanewise<T, T, T>(std::multiplies<uint64_t>());
  }
  if (opcode.take("wide")) {
    return adds
               ? lanewise<Wide, T, T, Wide>([](T a, T b, Wide c) { return wide_product(a, b) + c; })
               : lanewise<Wide, T, T>([](T a, T b) { return wide_product(a, b); });
  }
  if (adds || !opcode.take("hi")) return nullptr;
  return lanewise<T, T, T>([](T a, T b) { return wide_product(a, b) >> kBits<T>; });
}

template <class T>
bool is_minus_one(T x) {
  return std::is_signed_v<T> && x == T(-1);
}

template <class T>
Execute integer_arithmetic(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (name == "add") return lanewise<T, T, T>(std::plus<uint64_t>());
  if (name == "sub") return lanewise<T, T, T>(std::minus<uint64_t>());
  if (name == "neg") return lanewise<T, T>(std::negate<uint64_t>());
  if (name == "abs") return lanewise<T, T>([](int64_t a) { return a < 0 ? -to_bits(a) : a; });
  if (name == "mul" || name == "mad") return integer_product<T>(opcode);
  // A GPU does not trap on a division by zero, nor on one that overflows.
  if (name == "div") {
    return lanewise<T, T, T>([](T a, T b) {
      return b == 0 ? T(-1) : is_minus_one(b) ? T(-to_bits(a)) : T(a / b);
    });
  }
  if (name == "rem") {
    return lanewise<T, T, T>([](T a, T b) {
      return b == 0 ? T(-1) : is_minus_one(b) ? T(0) : T(a % b);
    });
  }
  if (name == "min") return lanewise<T, T, T>([](T a, T b) { return a < b ? a : b; });
  if (name == "max") return lanewise<T, T, T>([](T a, T b) { return a < b ? b : a; });
  return nullptr;
}

uint64_t low_bits(uint32_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

// Each byte of the result is the one of b:a that four bits of the selector name, or its sign.
uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t result = 0;
  for (int place = 0; place < 4; ++place, selector >>= 4) {
    const auto byte = static_cast<int8_t>((uint64_t{b} << 32 | a) >> 8 * (selector & 7));
    result |= uint32_t{static_cast<uint8_t>((selector & 8) != 0 ? byte >> 7 : byte)} << 8 * place;
  }
  return result;
}

template <class T>
Execute bit_operation(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (name == "and") return lanewise<T, T, T>(std::bit_and());
  if (name == "or") return lanewise<T, T, T>(std::bit_or());
  if (name == "xor") return lanewise<T, T, T>(std::bit_xor());
  if (name == "not") return lanewise<T, T>(std::bit_not());
  if (name == "shl")
    return lanewise<T, T, uint32_t>([](uint64_t a, uint32_t by) { return by < 64 ? a << by : 0; });
  if (name == "shr") {
    return lanewise<T, T, uint32_t>(
        [](T a, uint32_t by) { return by < kBits<T> ? a >> by : a >> (kBits<T> - 1) >> 1; });
  }
  if (name == "shf" && opcode.take("l") && opcode.take("wrap")) {
    return lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
        [](uint64_t low, uint64_t high, uint32_t by) {
          return (high << 32 | low) << by % 32 >> 32;
        });
  }
  if (name == "bfe" && std::is_unsigned_v<T>) {
    return lanewise<T, T, uint8_t, uint8_t>([](uint64_t a, uint32_t at, uint32_t count) {
      return at < 64 ? a >> at & low_bits(count) : 0;
    });
  }
  if (name == "bfi") {
    return lanewise<T, T, T, uint8_t, uint8_t>(
        [](uint64_t a, uint64_t b, uint32_t at, uint32_t count) {
          return at < 64 ? (b & ~(low_bits(count) << at)) | (a & low_bits(count)) << at : b;
        });
  }
  if (name != "prmt") return nullptr;
  return lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
      [](uint32_t a, uint32_t b, uint32_t selector) { return permute_bytes(a, b, selector); });
}

float flushed(float x) { return std::abs(x) < std::numeric_limits<float>::min() ? x * 0 : x; }

// A GPU's own results are within two roundings of these.
Execute approximation(Opcode& opcode) {
  if (!opcode.take("ftz")) return nullptr;
  if (opcode.name == "ex2")
    return lanewise<float, float>([](float x) { return flushed(std::exp2(x)); });
  if (opcode.name == "rcp")
    return lanewise<float, float>([](float x) { return flushed(1 / flushed(x)); });
  return nullptr;
}

template <class T>
Execute float_arithmetic(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (std::is_same_v<T, float> && opcode.take("approx")) return approximation(opcode);
  if (name == "add") return lanewise<T, T, T>(std::plus());
  if (name == "sub") return lanewise<T, T, T>(std::minus());
  if (name == "mul") return lanewise<T, T, T>(std::multiplies());
  if (name == "div") return lanewise<T, T, T>(std::divides());
  if (name == "fma") return lanewise<T, T, T, T>([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "neg") return lanewise<T, T>(std::negate());
  if (name == "abs") return lanewise<T, T>([](T a) { return std::abs(a); });
  if (name == "rcp") return lanewise<T, T>([](T a) { return 1 / a; });
  if (name == "sqrt") return lanewise<T, T>([](T a) { return std::sqrt(a); });
  if (name == "min") return lanewise<T, T, T>([](T a, T b) { return a < b || b != b ? a : b; });
  if (name == "max") return lanewise<T, T, T>([](T a, T b) { return a > b || b != b ? a : b; });
  if (name == "copysign")
    return lanewise<T, T, T>([](T sign, T a) { return std::copysign(a, sign); });
  return nullptr;
}

// Those that end in "u" also hold where an operand is NaN.
template <class T>
Execute comparison(Opcode& opcode) {
  const auto test = [](auto function) { return lanewise<bool, T, T>(function); };
  if (opcode.take("eq")) return test(std::equal_to());
  if (opcode.take("ne")) return test([](T a, T b) { return a < b || a > b; });
  if (opcode.take("lt")) return test(std::less());
  if (opcode.take("le")) return test(std::less_equal());
  if (opcode.take("gt")) return test(std::greater());
  if (opcode.take("ge")) return test(std::greater_equal());
  if constexpr (std::is_floating_point_v<T>) {
    if (opcode.take("equ")) return test([](T a, T b) { return !(a < b || a > b); });
    if (opcode.take("neu")) return test(std::not_equal_to());
    if (opcode.take("ltu")) return test([](T a, T b) { return !(a >= b); });
    if (opcode.take("leu")) return test([](T a, T b) { return !(a > b); });
    if (opcode.take("gtu")) return test([](T a, T b) { return !(a <= b); });
    if (opcode.take("geu")) return test([](T a, T b) { return !(a < b); });
    if (opcode.take("num")) return test([](T a, T b) { return !std::isunordered(a, b); });
    if (opcode.take("nan")) return test([](T a, T b) { return std::isunordered(a, b); });
  }
  return nullptr;
}

template <class To, class From>
To saturated(From x) {
  using Limits = std::numeric_limits<To>;
  // With 64 bits on either side, a NaN becomes the top bit alone.
  if (std::isnan(x))
    return static_cast<To>(std::max(sizeof(To), sizeof(From)) == 8 ? 1ULL << (kBits<To> - 1) : 0);
  if (x <= static_cast<From>(Limits::min())) return Limits::min();
  return x >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(x);
}

template <class From>
Execute conversion_of_float(Opcode& opcode, std::string_view to, bool to_whole_number) {
  if (to_whole_number && !to.starts_with('f')) {
    return for_integer(to, []<class To>() {
      return lanewise<To, From>([](From x) { return saturated<To>(std::nearbyint(x)); });
    });
  }
  return for_float(to, [&]<class To>() {
    if (to_whole_number) return lanewise<To, From>([](From x) { return std::nearbyint(x); });
    if (!opcode.take("sat")) return lanewise<To, From>(std::identity());
    return lanewise<To, From>([](From x) { return x > 0 ? std::min<From>(x, 1) : 0; });
  });
}

Execute conversion(Opcode& opcode, std::string_view from, int rounding, bool to_whole_number) {
  const std::string_view to = opcode.take_last();
  if (to.ends_with("f16") && rounding != FE_TONEAREST) return nullptr;
  if (from == "f16" && to == "f32")
    return lanewise<float, uint16_t>([](uint16_t x) { return Float16::widen(x); });
  if (from == "f32" && to == "f16")
    return lanewise<uint16_t, float>([](float x) { return Float16::narrow(x); });
  if (from == "f32" && to == "bf16")
    return lanewise<uint16_t, float>([](float x) { return BFloat16::narrow(x); });
  if (from == "f32" && to == "bf16x2" && rounding == FE_TONEAREST) {
    return lanewise<uint32_t, float, float>([](float high, float low) {
      return uint32_t{BFloat16::narrow(high)} << 16 | BFloat16::narrow(low);
    });
  }
  if (from.starts_with('f')) {
    return for_float(
        from, [&]<class From>() { return conversion_of_float<From>(opcode, to, to_whole_number); });
  }
  return for_integer_or_byte(from, [&]<class From>() {
    return for_number(to, []<class To>() { return lanewise<To, From>(std::identity()); });
  });
}

// The first of the parts has the low bits.
template <class Whole>
void pack(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const uint32_t bits = kBits<Whole> / (instruction.operand_count - 1);
  for_each_lane(lanes, [&](int lane) {
    uint64_t whole = 0;
    for (int part = instruction.operand_count - 1; part > 0; --part)
      whole = whole << bits | (warp.lanes_of(instruction.operands[part])[lane] & low_bits(bits));
    warp.lanes_of(instruction.operands[0])[lane] = whole;
  });
}

template <class Whole>
void unpack(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const int parts = instruction.operand_count - 1;
  const uint64_t* const wholes = warp.lanes_of(instruction.operands[parts]);
  for (int part = 0; part < parts; ++part) {
    uint64_t* const results = warp.lanes_of(instruction.operands[part]);
    for_each_lane(lanes,
                  [=](int lane) { results[lane] = wholes[lane] >> part * kBits<Whole> / parts; });
  }
}

Execute move(std::string_view type, const std::vector<Words>& operands) {
  if (operands[0].size() > 1)
    return for_integer(type, []<class T>() -> Execute { return unpack<T>; });
  if (operands[1].size() > 1)
    return for_integer(type, []<class T>() -> Execute { return pack<T>; });
  return lanewise<uint64_t, uint64_t>(std::identity());
}

// Each thread gets the value of the lane whose number differs from its own in the given bits. The
// operands are the result, whether that lane exists, the value, the bits, the width and the mask.
void shuffle_butterfly(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const auto operand = [&](int i) { return warp.lanes_of(instruction.operands[i]); };
  const int value = instruction.operand_count - 4;
  Register values;
  std::copy_n(operand(value), kWarpSize, values.lanes.begin());
  require(operand(value + 2)[0] == kWarpSize - 1,
          "a shuffle within a part of a warp is not simulated");
  require(lanes == kAllLanes && static_cast<LaneMask>(operand(value + 3)[0]) == kAllLanes,
          "only some threads of a warp reach a shuffle");
  for (int lane = 0; lane < kWarpSize; ++lane) {
    operand(0)[lane] = values.lanes[(lane ^ operand(value + 1)[lane]) % kWarpSize];
    if (value == 2) operand(1)[lane] = 1;
  }
}

// d = a * b + c, of matrices that are spread over a warp. The operands are 4 registers of d, 4 of
// a, 2 of b and 4 of c.
template <class Half>
void multiply_16x8x16(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  require(lanes == kAllLanes, "only some threads of a warp reach an mma");
  const auto operand = [&](int i) { return warp.lanes_of(instruction.operands[i]); };
  std::array<std::array<float, 16>, 16> rows;
  std::array<std::array<float, 16>, 8> columns;
  for (int line = 0; line < 16; ++line) {
    for (int depth = 0; depth < 16; ++depth) {
      const auto number_in = [&](int i) {
        return Half::widen(operand(i)[line % 8 * 4 + depth % 8 / 2] >> depth % 2 * 16);
      };
      rows[line][depth] = number_in(4 + depth / 8 * 2 + line / 8);
      if (line < 8) columns[line][depth] = number_in(8 + depth / 8);
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    std::array<float, 4> sums;
    for (int i = 0; i < 4; ++i) {
      const auto& row = rows[i / 2 * 8 + lane / 4];
      sums[i] = std::inner_product(row.begin(), row.end(), columns[lane % 4 * 2 + i % 2].begin(),
                                   from_bits<float>(operand(10 + i)[lane]));
    }
    for (int i = 0; i < 4; ++i) operand(i)[lane] = to_bits(sums[i]);
  }
}

Execute matrix_product(Opcode& opcode) {
  for (const char* modifier : {"sync", "aligned", "m16n8k16", "row", "col", "f32"}) {
    if (!opcode.take(modifier)) return nullptr;
  }
  if (opcode.take("bf16") && opcode.take("bf16")) return multiply_16x8x16<BFloat16>;
  return opcode.take("f16") && opcode.take("f16") ? multiply_16x8x16<Float16> : nullptr;
}

template <class T, bool Stores>
void transfer(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const int count = instruction.operand_count - 1;
  warp.for_each_run(instruction, lanes, count * sizeof(T), Stores, [&](const Warp::Run& run) {
    for (int i = 0; i < count; ++i) {
      uint64_t* const values = warp.lanes_of(instruction.operands[i + 1]) + run.first_lane;
      T* const first = reinterpret_cast<T*>(run.bytes) + i;
      if constexpr (Stores) {
        for (int k = 0; k < run.lanes; ++k) first[k * count] = from_bits<T>(values[k]);
      } else if (run.is_broadcast) {
        std::fill_n(values, run.lanes, to_bits(*first));
      } else {
        for (int k = 0; k < run.lanes; ++k) values[k] = to_bits(first[k * count]);
      }
    }
  });
}

Space take_space(Opcode& opcode) {
  for (const auto& [name, space] : {std::pair{"global", Space::Global},
                                    {"param", Space::Parameter},
                                    {"shared", Space::Shared},
                                    {"local", Space::Local},
                                    {"const", Space::Constant}}) {
    if (opcode.take(name)) return space;
  }
  return Space::Generic;
}

Execute load_or_store(Opcode& opcode, std::string_view type) {
  // The operands tell a vector's length, and there is no cache to give hints to.
  for (const char* modifier : {"v2", "v4", "v8", "nc"}) opcode.take(modifier);
  const auto choose = [&]<class T>() -> Execute {
    return opcode.name == "st" ? transfer<T, true> : transfer<T, false>;
  };
  return for_integer_or_byte(type == "f32" ? "b32" : type == "f64" ? "b64" : type, choose);
}

// Returns whether it is a rounding to a whole number.
bool take_rounding(Opcode& opcode, Instruction& instruction) {
  for (const auto& [name, mode] : {std::pair{"rn", FE_TONEAREST},
                                   {"rz", FE_TOWARDZERO},
                                   {"rm", FE_DOWNWARD},
                                   {"rp", FE_UPWARD}}) {
    const bool to_whole_number = opcode.take(std::string(name) + 'i');
    if (to_whole_number || opcode.take(name)) instruction.rounding = mode;
    if (to_whole_number) return true;
  }
  return false;
}

Execute computation(Opcode& opcode, const InstructionText& text, Instruction& instruction) {
  const std::string_view name = opcode.name;
  const std::string_view type = opcode.take_last();
  const bool to_whole_number = take_rounding(opcode, instruction);
  instruction.space = take_space(opcode);
  if (name == "ld" || name == "st") return load_or_store(opcode, type);
  if (name == "shfl")
    return opcode.take("sync") && opcode.take("bfly") ? shuffle_butterfly : nullptr;
  if (name == "mma") return type == "f32" ? matrix_product(opcode) : nullptr;
  if (name == "cvta") opcode.take("to");
  if (name == "mov" || name == "cvta") return move(type, text.operands);
  if (name == "cvt") return conversion(opcode, type, instruction.rounding, to_whole_number);
  if (name == "selp") {
    return lanewise<uint64_t, uint64_t, uint64_t, bool>(
        [](uint64_t a, uint64_t b, bool takes_a) { return takes_a ? a : b; });
  }
  if (name == "setp") return for_number(type, [&]<class T>() { return comparison<T>(opcode); });
  if (type == "pred") return bit_operation<uint64_t>(opcode);  // Only the lowest bit is read.
  if (type.starts_with('f'))
    return for_float(type, [&]<class T>() { return float_arithmetic<T>(opcode); });
  return for_integer(type, [&]<class T>() {
    const Execute arithmetic = integer_arithmetic<T>(opcode);
    return arithmetic != nullptr ? arithmetic : bit_operation<T>(opcode);
  });
}

}  // namespace

std::optional<Instruction> instruction_for(const InstructionText& text) {
  Opcode opcode(text.opcode);
  Instruction instruction;
  if (opcode.name == "bra") {
    opcode.take("uni");
    instruction.flow = Flow::Branch;
  } else if (opcode.name == "ret" || opcode.name == "exit") {
    instruction.flow = Flow::Exit;
  } else if (opcode.name == "bar" && opcode.take("sync") &&
             text.operands == std::vector<Words>{{"0"}}) {
    instruction.flow = Flow::Barrier;
  } else {
    instruction.execute = computation(opcode, text, instruction);
    if (instruction.execute == nullptr) return std::nullopt;
  }
  return opcode.is_used_up() ? std::optional(instruction) : std::nullopt;
}

}  // namespace lockstep::simulator::ptx
