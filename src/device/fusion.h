// A group of element-wise ops and reductions as one kernel, in a form that each back end compiles.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/functions.h"
#include "kernels/typed_pointer.h"

namespace lockstep::inline device {

enum class Reduction { Sum, Largest };

// One step of a fusion. Its result is a float for each element, and is named by its index in the
// list of instructions.
struct Instruction {
  enum Kind {
    Load,           // Reads `array`.
    Constant,       // Gives `number`.
    Apply,          // Gives `function` of the operands.
    Round,          // Gives operand 0, rounded to the 16 bits of `type`.
    ReduceColumns,  // Gives each element the `reduction` of operand 0 over the element's row.
    // These two have no result.
    Store,       // Writes operand 0 to `array`.
    ReduceRows,  // Writes the `reduction` of operand 0 over each group's rows to `array`.
  };

  int operand_count() const {
    if (kind == Load || kind == Constant) return 0;
    return kind == Apply ? kernels::operand_count(function) : 1;
  }

  bool operator==(const Instruction&) const = default;

  Kind kind;
  std::array<int, 3> operands{};  // Earlier instructions.
  Function function = Function::Copy;
  Reduction reduction = Reduction::Sum;
  DataType type = DataType::Float32;
  int array = -1;
  float number = 0;
};

// A fusion runs its instructions for each element of a loop nest. Axis 0 of the nest is the
// columns, the next `row_axes` axes are the rows of a group, and any others count the groups.
//
// - There are at least two axes, and no extent is 0.
// - An array of a ReduceRows holds FP32 numbers, and its strides along the rows are 0.
// - An array of a Store has a place for each element or, if its column stride is 0, for each row.
//   In the latter case the operand is the same in all columns.
// - The last instruction, if it stores each element, may write an array that a Load reads with the
//   same strides and type. No other arrays that are written overlap any array.
// - The operand of a ReduceColumns may depend on other ones, as a variance does on a mean.
struct Fusion {
  // A back end may hold a whole row in registers or the first cache, if it is to be reduced.
  static constexpr Index kMostReducedColumns = 8192;
  static constexpr int kMostAxes = 8;
  static constexpr int kMostArrays = 24;
  static constexpr int kMostInstructions = 128;

  struct Array {
    TypedPointer start;
    std::vector<Index> strides;  // In elements, for each axis. 0 repeats an element.
  };

  Index columns() const { return extents[0]; }

  // The steps of the axes from this one on.
  Index count(std::size_t first_axis = 0) const {
    Index steps = 1;
    for (std::size_t axis = first_axis; axis < extents.size(); ++axis) steps *= extents[axis];
    return steps;
  }

  // Where an array has the first element of a plane. A plane is the first two axes.
  Index offset(std::size_t array, Index plane) const {
    Index result = 0;
    for (std::size_t axis = 2; axis < extents.size(); plane /= extents[axis++])
      result += plane % extents[axis] * arrays[array].strides[axis];
    return result;
  }

  bool has(Instruction::Kind kind) const {
    return std::ranges::count(instructions, kind, &Instruction::kind) > 0;
  }

  // Appends an instruction, and returns its index.
  int add(const Instruction& instruction) {
    instructions.push_back(instruction);
    return static_cast<int>(instructions.size()) - 1;
  }

  std::vector<Index> extents;  // Innermost first.
  int row_axes = 1;
  std::vector<Array> arrays;
  std::vector<Instruction> instructions;
};

}  // namespace lockstep::inline device
