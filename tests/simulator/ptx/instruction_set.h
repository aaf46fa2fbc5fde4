// What PTX's instructions do.
#pragma once

#include <optional>

#include "simulator/ptx/kernel.h"
#include "simulator/ptx/statement.h"

namespace lockstep::simulator::ptx {

// All of it but its guard and operands. Nothing unless the opcode is known with all its modifiers.
std::optional<Instruction> instruction_for(const InstructionText& text);

}  // namespace lockstep::simulator::ptx
