#include "device/cpu/tile_program.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace lockstep::cpu {
namespace {

std::span<const int> operands_of(const Instruction& instruction) {
  return std::span(instruction.operands).first(instruction.operand_count());
}

std::vector<TileStep> in_pairs(const std::vector<TileStep>& steps) {
  constexpr auto kNone = std::ssize(kPairing);
  const auto number_of = [](const TileStep& step) {
    return std::ranges::find(kPairing, step.opcode) - kPairing.begin();
  };
  std::vector<TileStep> paired;
  for (const TileStep& step : steps) {
    if (paired.empty() || number_of(paired.back()) == kNone || number_of(step) == kNone) {
      paired.push_back(step);
      continue;
    }
    TileStep& pair = paired.back();
    pair.opcode = static_cast<std::uint16_t>(TileStep::kFirstPair + number_of(pair) * kNone +
                                             number_of(step));
    pair.slots[1] = step.slots[0];
    pair.masks[1] = step.masks[0];
    pair.streams[1] = step.streams[0];
  }
  return paired;
}

// Stage 0 is the invariant one. Stages of rows and of elements then take turns, a pair for each
// ReduceColumns in the longest chain of them, and one more.
class TileCompiler {
 public:
  explicit TileCompiler(TileProgram& program)
      : program_(program), code_(program.fusion.instructions), values_(code_.size()) {}

  // Returns, for each slot, whether it has the whole tile.
  std::vector<bool> run() && {
    choose_stages();
    find_saved_values();
    for (int i = 0; i < std::ssize(code_); ++i) {
      if (values_[i].stage != kUnused) emit(i);
    }
    for (TileStage& stage : program_.stages) {
      stage.steps = in_pairs(stage.steps);
      stage.steps.emplace_back();
    }
    std::erase_if(program_.stages, [](const TileStage& stage) {
      return stage.steps.size() == 1 && stage.loads.empty() && stage.reductions.empty() &&
             stage.broadcasts.empty();
    });
    return std::move(has_tile_);
  }

 private:
  static constexpr int kUnused = 1 << 30;

  struct ValueState {
    bool along_columns = false;
    bool along_rows = false;
    int round = 0;  // How many reductions must come before it.
    int stage = kUnused;
    bool is_saved = false;
    bool leaves_stage = false;
    int slot = -1;
    int broadcast_slot = -1;
  };

  static int rows_stage(int round) { return 1 + 2 * round; }
  static int elements_stage(int round) { return 2 + 2 * round; }

  // What varies along the rows and the columns is computed as late as possible, and all else as
  // early as possible. Results leave in the last stages, after all loads.
  void choose_stages() {
    const Fusion& fusion = program_.fusion;
    int last_round = 0;
    for (int i = 0; i < std::ssize(code_); ++i) {
      ValueState& value = values_[i];
      for (const int operand : operands_of(code_[i])) {
        value.along_columns |= values_[operand].along_columns;
        value.along_rows |= values_[operand].along_rows;
        value.round = std::max(value.round, values_[operand].round);
      }
      if (code_[i].kind == Instruction::Load) {
        const std::vector<Index>& strides = fusion.arrays[code_[i].array].strides;
        value.along_columns = strides[0] != 0;
        value.along_rows = fusion.extents[1] > 1 ? strides[1] != 0 : value.along_columns;
      } else if (code_[i].kind == Instruction::ReduceColumns) {
        value = {.along_rows = true, .round = value.round + 1};
      }
      last_round = std::max(last_round, value.round);
    }

    for (int i = static_cast<int>(code_.size()) - 1; i >= 0; --i) {
      ValueState& value = values_[i];
      const Instruction::Kind kind = code_[i].kind;
      if (kind == Instruction::Store || kind == Instruction::ReduceRows) {
        const bool is_by_row = kind == Instruction::Store && fusion.columns() > 1 &&
                               fusion.arrays[code_[i].array].strides[0] == 0;
        value.stage = is_by_row ? rows_stage(last_round) : elements_stage(last_round);
      } else if (value.stage == kUnused) {
        continue;
      } else if (kind == Instruction::ReduceColumns) {
        value.stage = elements_stage(value.round - 1);
      } else if (!value.along_rows || !value.along_columns) {
        value.stage = value.along_rows ? rows_stage(value.round) : 0;
      }
      for (const int operand : operands_of(code_[i]))
        values_[operand].stage = std::min(values_[operand].stage, value.stage);
    }

    program_.stages.push_back({TileStage::Invariant});
    for (int round = 0; round <= last_round; ++round)
      program_.stages.insert(program_.stages.end(), {{TileStage::Rows}, {TileStage::Elements}});
    accumulators_.assign(program_.stages.size(), -1);
  }

  // Which operand the accumulator stands for. It leaves the accumulator as the instruction does.
  struct Placed {
    int place;
    bool needs_load;
  };

  Placed use_accumulator(int i) {
    const std::span<const int> operands = operands_of(code_[i]);
    int& held = accumulators_[values_[i].stage];
    const auto found = std::ranges::find(operands, held);
    const bool is_held = found != operands.end();
    const Instruction::Kind kind = code_[i].kind;
    held = kind == Instruction::Apply || kind == Instruction::Round ? i : operands[0];
    return {is_held ? static_cast<int>(found - operands.begin()) : 0, !is_held};
  }

  void find_saved_values() {
    for (int i = 0; i < std::ssize(code_); ++i) {
      if (values_[i].stage == kUnused || code_[i].operand_count() == 0) continue;
      const auto [place, needs_load] = use_accumulator(i);
      for (int k = 0; k < code_[i].operand_count(); ++k) {
        ValueState& operand = values_[code_[i].operands[k]];
        operand.is_saved |= needs_load || k != place;
        operand.leaves_stage |= operand.stage != values_[i].stage;
      }
    }
    std::ranges::fill(accumulators_, -1);
  }

  int add_slot(bool has_tile) {
    has_tile_.push_back(has_tile);
    return static_cast<int>(has_tile_.size()) - 1;
  }

  // The slot in which a stage finds a value.
  int slot_of(int i, int stage) {
    ValueState& value = values_[i];
    const bool is_by_row = value.along_rows && !value.along_columns;
    if (!is_by_row || program_.stages[stage].kind == TileStage::Rows) return value.slot;
    if (value.broadcast_slot < 0) {
      value.broadcast_slot = add_slot(true);
      program_.stages[elements_stage(value.round)].broadcasts.push_back(
          {value.slot, value.broadcast_slot});
    }
    return value.broadcast_slot;
  }

  void add_step(int stage, int opcode, const std::vector<int>& slots = {}) {
    TileStep& step = program_.stages[stage].steps.emplace_back();
    step.opcode = static_cast<std::uint16_t>(opcode);
    for (std::size_t k = 0; k < slots.size(); ++k) {
      step.slots[k] = static_cast<std::uint16_t>(slots[k]);
      step.masks[k] = has_tile_[slots[k]] ? -1 : 0;
      step.streams[k] =
          opcode == TileStep::Save ? has_tile_[slots[k]] : std::erase(unread_, slots[k]) > 0;
    }
  }

  int add_step_to_new_slot(int stage, TileStep::Opcode opcode, bool has_tile = true) {
    const int slot = add_slot(has_tile);
    add_step(stage, opcode, {slot});
    return slot;
  }

  void emit(int i) {
    const Instruction& instruction = code_[i];
    ValueState& value = values_[i];
    TileStage& stage = program_.stages[value.stage];
    std::vector<int> others;
    int place = 0;
    if (instruction.operand_count() > 0) {
      const Placed placed = use_accumulator(i);
      place = placed.place;
      for (int k = 0; k < instruction.operand_count(); ++k) {
        if (k != place) others.push_back(slot_of(instruction.operands[k], value.stage));
      }
      if (placed.needs_load)
        add_step(value.stage, TileStep::Load, {slot_of(instruction.operands[0], value.stage)});
    }

    switch (instruction.kind) {
      case Instruction::Load:
        stage.loads.push_back({value.slot = add_slot(true), instruction.array});
        if (stage.kind == TileStage::Elements) unread_.push_back(value.slot);
        return;
      case Instruction::Constant:
        program_.constants.push_back({value.slot = add_slot(false), instruction.number});
        return;
      case Instruction::Apply:
        if (instruction.function == Function::Add || instruction.function == Function::Multiply)
          place = 0;
        add_step(value.stage, TileStep::apply(instruction.function, place), others);
        break;
      case Instruction::Round:
        add_step(value.stage, instruction.type == DataType::BFloat16 ? TileStep::RoundToBFloat16
                                                                     : TileStep::RoundToFloat16);
        break;
      case Instruction::ReduceColumns:
        value.slot = add_slot(true);
        stage.reductions.push_back(
            {value.slot, add_step_to_new_slot(value.stage, TileStep::Save), instruction.reduction});
        return;
      case Instruction::Store:
        stage.stores.push_back(
            {add_step_to_new_slot(value.stage, TileStep::Save), instruction.array});
        return;
      case Instruction::ReduceRows: {
        const bool adds = instruction.reduction == Reduction::Sum;
        program_.totals.push_back(
            {add_step_to_new_slot(value.stage, adds ? TileStep::AddTo : TileStep::MaximizeIn),
             instruction.array, instruction.reduction});
        return;
      }
    }
    if (value.is_saved)
      value.slot = add_step_to_new_slot(value.stage, TileStep::Save, value.leaves_stage);
  }

  TileProgram& program_;
  const std::vector<Instruction>& code_;
  std::vector<ValueState> values_;
  std::vector<int> accumulators_;  // By stage, the value that it holds.
  std::vector<bool> has_tile_;     // By slot.
  std::vector<int> unread_;        // The slots of loaded elements that no step has read yet.
};

}  // namespace

TileProgram::TileProgram(Fusion given) : fusion(std::move(given)) {
  const std::vector<bool> has_tile = TileCompiler(*this).run();
  constexpr Index kCacheFloats = 8192;
  wanted_floats_ = std::clamp<Index>(
      kCacheFloats / std::max<Index>(std::ranges::count(has_tile, true), 1), 512, 1024);
  choose_tiles();
  for (const bool is_whole : has_tile) {
    buffers.push_back(buffer_floats);
    // The odd line keeps the buffers from competing for the same sets of the cache.
    buffer_floats += is_whole ? round_up(tile_floats, kBlockFloats) + 16 : kBlockFloats;
  }
}

// Whole rows stream best from memory. An array that is read across its rows instead needs a tile
// that is high enough to use whole cache lines.
void TileProgram::choose_tiles() {
  constexpr Index kWidestStrip = 2048;
  constexpr Index kTransposedStrip = 32;
  const Index columns = fusion.columns();
  Index widest = kWidestStrip;
  for (const auto& [start, strides] : fusion.arrays) {
    if (fusion.extents[1] == 1 || strides[0] == 0 || strides[1] == 0) continue;
    is_transposed_ |= strides[0] > strides[1];
    has_pitch_ |= strides[0] == 1 && strides[1] != columns;
  }
  if (is_transposed_) widest = fusion.extents[1] <= 8 ? kBlockFloats : kTransposedStrip;
  if (fusion.has(Instruction::ReduceColumns)) widest = columns;
  const Index strips = divide_up(columns, widest);
  strip = std::min(columns, round_up(divide_up(columns, strips), strips > 8 ? widest : 16));
  tile_floats = std::max(strip, 2 * wanted_floats_);
}

bool TileProgram::only_maps() const {
  return totals.empty() && stages.back().kind == TileStage::Elements &&
         std::ranges::count(stages, TileStage::Invariant, &TileStage::kind) + 1 ==
             std::ssize(stages);
}

// A tile should be whole blocks, or at least whole vectors. Rows that lie apart are taken singly,
// without a copy, if they are long enough.
Index TileProgram::rows_of_tile(Index columns) const {
  const bool has_long_rows = columns >= 2 * kBlockFloats ||
                             (only_maps() && !is_transposed_ && columns >= 64 && columns % 8 == 0);
  if ((has_pitch_ || columns < fusion.columns()) && has_long_rows) return 1;
  for (const Index unit : {kBlockFloats, kBlockFloats / 2, kBlockFloats / 8}) {
    const Index rows = unit / std::gcd(columns, unit);
    if (rows * columns <= tile_floats)
      return rows * std::max<Index>(wanted_floats_ / (rows * columns), 1);
  }
  return std::max<Index>(wanted_floats_ / columns, 1);
}

}  // namespace lockstep::cpu
