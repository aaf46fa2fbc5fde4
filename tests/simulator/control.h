// What a test can ask of the simulator, beyond CUDA's own calls.
#pragma once

#include <string>
#include <vector>

namespace lockstep::simulator {

// Set its fields only while no other thread uses the GPU.
struct Control {
  // If this is set, a fault is added to `faults` and fails its call, instead of ending the process.
  bool keeps_faults = false;
  std::vector<std::string> faults;

  std::string failing_call;       // The next call of this function returns an error.
  int ignored_barrier = -1;       // Each block's barrier of this number orders nothing.
  bool first_block_only = false;  // For grids that are too large to run.

  int compilations = 0;  // The simulator counts the kernels that NVRTC makes here.
  // It also counts the calls that launch a kernel, captured or not, and those that launch a graph.
  int kernel_launches = 0;
  int graph_launches = 0;
};

struct GpuUsage {
  bool has_context = false;
  int objects = 0;  // Allocations, streams, events, graphs and the libraries' handles.
};

}  // namespace lockstep::simulator

extern "C" {
lockstep::simulator::Control* lockstep_simulator_control();
// Reads CUDA_VISIBLE_DEVICES again, and forgets which GPUs have a context, as a new process would.
void lockstep_simulator_reset();
void lockstep_simulator_usage(int gpu, lockstep::simulator::GpuUsage* usage);
}
