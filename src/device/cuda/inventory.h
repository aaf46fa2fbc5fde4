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
// At its highest clock rate. Nothing unless it is a data-centre card that Lockstep knows.
std::optional<double> peak_flops(int id, Precision precision);
GpuProperties caffe_properties(int id);

}  // namespace lockstep::cuda
