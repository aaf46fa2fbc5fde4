// The simulated host: its GPUs, its driver, and how the simulator is to run. All of it comes from
// the environment, which docs/simulator.md describes.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::simulator {

inline constexpr const char* kGpuName = "Simulated H100";
inline constexpr Index kGpuBytes = 85'017'624'576;

using Uuid = std::array<unsigned char, 16>;

struct Settings {
  int gpus;
  int capability;                    // 90 for sm_90.
  int driver_version;                // The newest CUDA that the driver supports: 12020 for 12.2.
  std::optional<int> cudnn_version;  // To report in place of the real one.
  std::optional<int> cuda_of_cudnn;  // Likewise, the version of CUDA that it was built for.
  bool compiles_engines;             // Whether cuDNN really runs NVRTC, which takes seconds a plan.
  int rounding;            // Each number stands for another GPU, which rounds in its own way.
  std::string count_file;  // If this is given, nothing large is computed.

  bool is_counting() const { return !count_file.empty(); }
};

// The environment is read once, at the first call.
const Settings& settings();

// By device id, as CUDA_VISIBLE_DEVICES leaves them. They differ from host to host.
std::vector<Uuid> visible_gpus();

// Whether this process is rank 0 of its MPI job, or in no job.
bool is_first_rank();

}  // namespace lockstep::simulator
