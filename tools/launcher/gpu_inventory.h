// A host's GPUs and their use, as nvidia-smi reports them. The query creates no CUDA context.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::launcher {

struct HostGpu {
  std::string id;     // What CUDA_VISIBLE_DEVICES calls it: its number, or a UUID.
  int physical = -1;  // nvidia-smi's number, if that is known.
  std::string load = "is of unknown use";  // Why the GPU is not known to be idle, or else empty.
  std::string uuid;                        // Empty unless nvidia-smi lists the GPU.
};

struct GpuInventory {
  std::vector<HostGpu> visible;         // By visible number.
  std::optional<std::string> variable;  // CUDA_VISIBLE_DEVICES.
  std::string problem;                  // Why nvidia-smi lists no GPU. Empty if it lists some.
  std::vector<std::string> complaints;  // What nvidia-smi printed in place of a GPU or a process.

  // Whether `visible` is certain to be the complete list.
  bool is_known() const { return problem.empty() || variable; }
};

// A script for sh that prints the inventory of the host that runs it.
extern const char* const kInventoryScript;

// Parses kInventoryScript's output. Without nvidia-smi, CUDA_VISIBLE_DEVICES is not checked.
GpuInventory parse_inventory(std::string_view output);

// Returns text such as "physical GPU 4 (visible 0)".
std::string describe_gpu(const GpuInventory& inventory, const HostGpu& gpu);
// Says which GPUs are visible and why, as the rest of a sentence that starts with the host's name.
std::string describe_visible(const GpuInventory& inventory);

}  // namespace lockstep::launcher
