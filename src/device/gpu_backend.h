// The CUDA back end is a module that is loaded on demand, so that one build runs everywhere.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/library.h"
#include "device/device.h"

namespace lockstep::inline device {

struct GpuInfo {
  std::string name;
  std::string uuid;
  int capability = 0;  // 90 for sm_90.
  Index memory_bytes = 0;
};

// What can only be learnt by making a context on a GPU.
struct GpuHealth {
  Index free_bytes = 0;
  bool has_code = false;  // Whether this build's kernels load on it.
  std::string problem;    // Why it cannot be used, with the remedy. Empty if it can.
};

// Each property's name and value.
using GpuProperties = std::vector<std::pair<std::string, std::string>>;

class GpuBackend : public AbstractBase {
 public:
  // The visible GPUs, by device id. Makes no context on any. Throws Error, with the reason, if
  // there are none.
  virtual std::vector<GpuInfo> inventory() const = 0;
  virtual std::unique_ptr<Device> open(int id) const = 0;
  // Waits for what other code in this process has put into that GPU's default stream.
  virtual void await_default_stream(int /*id*/) const {}

  // The driver and NVIDIA's libraries, as this process loaded them. Needs no GPU or driver.
  virtual std::vector<Library> libraries() const = 0;
  // The major version of CUDA that the loaded cuDNN was built for.
  virtual int cuda_major_of_cudnn() const = 0;
  // This process must not have the GPU open.
  virtual GpuHealth health(int id) const = 0;
  // The lines of Caffe's device_query, in its order.
  virtual GpuProperties properties(int id) const = 0;
};

// Loads the module that suits the driver, the cards and the libraries at hand, of those for CUDA 12
// and 13 that the build has. Throws Error, with the reason, if none loads.
const GpuBackend& load_gpu_backend();

}  // namespace lockstep::inline device

// The module's one entry point.
extern "C" [[gnu::visibility("default")]] const lockstep::GpuBackend* lockstep_gpu_backend();
