#include "launcher/gpu_inventory.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/shell.h"

namespace lockstep::launcher {
namespace {

// A container hides other users' processes, but not their memory. A desktop takes less than this.
std::string load_of(const std::string& memory, const std::string& utilization) {
  constexpr int kIdleMiB = 512;
  constexpr int kIdlePercent = 5;
  if (!whole_number(memory) || !whole_number(utilization)) {
    return fmt::format("cannot be read: nvidia-smi gives {} for its memory and {} for its load",
                       in_quotes(memory), in_quotes(utilization));
  }
  if (whole_number(memory) > kIdleMiB) return fmt::format("has {} MiB in use", memory);
  if (whole_number(utilization) > kIdlePercent) return fmt::format("is {}% busy", utilization);
  return "";
}

std::optional<HostGpu> find_gpu(const std::string& id, const std::vector<HostGpu>& listed) {
  const std::optional<int> number = whole_number(id);
  const bool is_uuid = id.starts_with("GPU-");
  if (id.starts_with("MIG-") || (listed.empty() && (number || is_uuid))) {
    return HostGpu{id, number.value_or(-1)};
  }
  const auto fits = [&](const HostGpu& entry) {
    return is_uuid ? entry.uuid.starts_with(id) : entry.physical == number;
  };
  if (std::ranges::count_if(listed, fits) != 1) return std::nullopt;
  HostGpu gpu = *std::ranges::find_if(listed, fits);
  gpu.id = id;
  return gpu;
}

// As CUDA does, this stops at the first entry that names no further GPU.
std::vector<HostGpu> visible_among(const std::vector<HostGpu>& listed, const Args& ids) {
  std::vector<HostGpu> visible;
  for (const std::string& id : ids) {
    const std::optional<HostGpu> gpu = find_gpu(id, listed);
    if (!gpu) break;
    if (gpu->physical >= 0 && std::ranges::count(visible, gpu->physical, &HostGpu::physical)) break;
    visible.push_back(*gpu);
  }
  return visible;
}

}  // namespace

const char* const kInventoryScript =
    "echo \"visible${CUDA_VISIBLE_DEVICES+=$CUDA_VISIBLE_DEVICES}\"; "
    "command -v nvidia-smi >/dev/null || exit 0; "
    "nvidia-smi --query-gpu=index,uuid,memory.used,utilization.gpu --format=csv,noheader,nounits "
    "2>&1; echo processes; "
    "nvidia-smi --query-compute-apps=gpu_uuid,pid --format=csv,noheader 2>&1 "
    "|| echo \"exit status $?\"; echo end";

GpuInventory parse_inventory(std::string_view output) {
  constexpr std::string_view kVariable = "visible=";
  GpuInventory inventory{.problem = "nvidia-smi is not on the PATH"};
  std::vector<HostGpu> listed;
  Args everything;
  bool in_processes = false;
  bool hides_processes = false;
  for (const std::string& line : split_at(output, '\n')) {
    const Args fields = split_at(line, ',');
    if (line.starts_with(kVariable)) {
      inventory.variable = line.substr(kVariable.size());
    } else if (fields.size() == 4 && whole_number(fields[0]) && fields[1].starts_with("GPU-")) {
      listed.push_back(
          {fields[0], *whole_number(fields[0]), load_of(fields[2], fields[3]), fields[1]});
      everything.push_back(fields[0]);
    } else if (fields.size() == 2 && fields[0].starts_with("GPU-")) {
      const auto entry = std::ranges::find(listed, fields[0], &HostGpu::uuid);
      if (entry != listed.end()) entry->load = "runs process " + fields[1];
    } else if (line == "processes" || line == "end") {
      in_processes = line == "processes";
    } else if (!line.empty() && line != "visible" && !line.starts_with("No running ")) {
      hides_processes = hides_processes || in_processes;
      const std::string complaint = "nvidia-smi says " + in_quotes(line);
      if (std::ranges::count(inventory.complaints, complaint) == 0)
        inventory.complaints.push_back(complaint);
    }
  }
  for (HostGpu& gpu : listed) {
    if (hides_processes && gpu.load.empty())
      gpu.load = "cannot be read: nvidia-smi does not list its processes";
  }
  if (!listed.empty()) {
    inventory.problem.clear();
  } else if (!inventory.complaints.empty()) {
    inventory.problem = fmt::format("{}", fmt::join(inventory.complaints, ", and "));
  }
  inventory.visible =
      visible_among(listed, inventory.variable ? split_at(*inventory.variable, ',') : everything);
  return inventory;
}

std::string describe_gpu(const GpuInventory& inventory, const HostGpu& gpu) {
  const auto place = std::ranges::find(inventory.visible, gpu.id, &HostGpu::id);
  return fmt::format("{} (visible {})",
                     gpu.physical >= 0 ? fmt::format("physical GPU {}", gpu.physical) : gpu.id,
                     place - inventory.visible.begin());
}

std::string describe_visible(const GpuInventory& inventory) {
  if (!inventory.is_known()) return "shows no GPU, since " + inventory.problem;
  Args gpus;
  for (const HostGpu& gpu : inventory.visible) gpus.push_back(describe_gpu(inventory, gpu));
  if (gpus.empty()) gpus.emplace_back("no GPU");
  return fmt::format(
      "shows {}{}", fmt::join(gpus, ", "),
      inventory.variable ? " under CUDA_VISIBLE_DEVICES=" + in_quotes(*inventory.variable) : "");
}

}  // namespace lockstep::launcher
