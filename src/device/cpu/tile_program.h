// A fusion, compiled for the CPU's interpreter.
//
// The interpreter takes a tile of a few rows at a time, as one flat run of floats. A slot holds one
// value for the tile. The slot of a dense FP32 array is the array itself, and any other array is
// copied to or from a buffer. The steps then run over the tile a block of vectors at a time. They
// pass their result from one to the next in registers, the accumulator, so a step costs about one
// instruction for each vector, and only a value with several readers needs a slot.
#pragma once

#include <cstdint>
#include <vector>

#include "device/fusion.h"

namespace lockstep::cpu {

struct TileStep {
  enum Opcode : std::uint16_t {
    Stop,
    Load,  // These four take slot 0.
    Save,
    AddTo,
    MaximizeIn,
    RoundToBFloat16,
    RoundToFloat16,
    FirstApply,
  };

  // The accumulator is the function's operand number `place`, and the slots are the other operands.
  static constexpr int apply(Function function, int place) {
    return FirstApply + 3 * static_cast<int>(function) + place;
  }

  static constexpr int kFirstPair = FirstApply + 3 * kFunctionCount;

  std::uint16_t opcode = Stop;
  std::uint16_t slots[2] = {};
  std::int8_t masks[2] = {};  // -1 if the slot has the whole tile, and 0 if it has only one block.
  bool streams[2] = {};       // Whether the slot may be an array that no earlier step has touched.
};

// Going on to the next step takes as long as one of these does. So any two of them in a row are one
// step, with a slot each and the opcode kFirstPair + first * kPairing.size() + second.
inline constexpr std::array<int, 9> kPairing{
    TileStep::Load,
    TileStep::Save,
    TileStep::AddTo,
    TileStep::apply(Function::Relu, 0),
    TileStep::apply(Function::Add, 0),
    TileStep::apply(Function::Subtract, 0),
    TileStep::apply(Function::Subtract, 1),
    TileStep::apply(Function::Multiply, 0),
    TileStep::apply(Function::AtMost, 0),
};

// One sweep over a tile.
struct TileStage {
  enum Kind {
    Invariant,  // What is the same in all rows. It runs again only when its arrays move.
    Rows,       // What is the same in all columns. A slot has one float for each row.
    Elements,
  };

  struct Transfer {
    int slot;
    int array;
  };

  // Connects a slot of a Rows stage with one of an Elements stage.
  struct Link {
    int row_slot;
    int element_slot;
    Reduction reduction = Reduction::Sum;
  };

  Kind kind;
  // In the order in which they run.
  std::vector<Transfer> loads;
  std::vector<Link> broadcasts;
  std::vector<TileStep> steps;
  std::vector<Transfer> stores;
  std::vector<Link> reductions;
};

struct TileProgram {
  static constexpr int kBlockFloats = 128;  // In the widest block.
  static constexpr int kMostSlots = 3 * Fusion::kMostInstructions;

  struct Constant {
    int slot;
    float number;
  };

  // A ReduceRows. Its slot gathers several tiles, before they go on in doubles.
  struct Total {
    int slot;
    int array;
    Reduction reduction;
  };

  explicit TileProgram(Fusion fusion);

  // Whether all work is in one stage of elements, besides the invariant one, and nothing is
  // reduced.
  bool only_maps() const;
  // The rows of a tile that is this wide.
  Index rows_of_tile(Index columns) const;

  Fusion fusion;
  std::vector<Constant> constants;
  std::vector<TileStage> stages;
  std::vector<Total> totals;

  Index strip = 0;             // The most columns in a tile.
  Index tile_floats = 0;       // The most elements in a tile.
  std::vector<Index> buffers;  // Where each slot's buffer starts, in floats.
  Index buffer_floats = 0;     // Of them all.

 private:
  void choose_tiles();

  Index wanted_floats_ = 0;
  bool is_transposed_ = false;  // Whether some array is read or written across its rows.
  bool has_pitch_ = false;      // Whether some array's rows do not follow one another.
};

}  // namespace lockstep::cpu
