// The container in which nvcc embeds a file's code for each kind of GPU.
#pragma once

#include <optional>
#include <string_view>

namespace lockstep::simulator::ptx {

// Both take what __cudaRegisterFatBinary is given.

// The architecture of the code that a card would run, if there is any.
std::optional<int> architecture_for(const void* fat_binary, int capability);
// Throws Fault if it holds none, or only compressed.
std::string_view ptx_of(const void* fat_binary);

}  // namespace lockstep::simulator::ptx
