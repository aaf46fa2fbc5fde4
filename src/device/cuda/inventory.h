// Which GPUs there are and what they are like, and why there are none if so.
#pragma once

#include <string>
#include <vector>

#include "device/gpu_backend.h"

namespace lockstep::cuda {

// "13.0" for 13000.
std::string cuda_version_text(int code);

// No function below makes a context. Each throws Error if there is no such GPU.
std::vector<GpuInfo> list_gpus();
GpuInfo describe_gpu(int id);
GpuProperties caffe_properties(int id);

}  // namespace lockstep::cuda
