// A host's GPUs and their use, as nvidia-smi tells them. Asking makes no context on any.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::launcher {

struct HostGpu {
  std::string word;   // What CUDA_VISIBLE_DEVICES calls it: its number, or a UUID.
  int physical = -1;  // nvidia-smi's number, if that is known.
  std::string load = "of unknown use";  // Empty if it is idle.
};

struct GpuInventory {
  std::vector<HostGpu> visible;         // By visible number.
  std::optional<std::string> variable;  // CUDA_VISIBLE_DEVICES.
  std::string problem;                  // Why nvidia-smi lists no GPU. Empty if it lists some.

  // Whether any GPU outside `visible` is ruled out.
  bool is_known() const { return problem.empty() || variable; }
};

// For sh, on the host in question.
extern const char* const kInventoryScript;

// Takes what that script printed. Without nvidia-smi, CUDA_VISIBLE_DEVICES is taken on trust.
GpuInventory parse_inventory(std::string_view output);

// "physical GPU 4 (visible 0)".
std::string both_numbers(const GpuInventory& inventory, const HostGpu& gpu);
// What the host shows and why, to follow its name.
std::string describe_visible(const GpuInventory& inventory);

}  // namespace lockstep::launcher
