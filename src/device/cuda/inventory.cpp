#include "device/cuda/inventory.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include <cstdlib>

#include "core/error.h"
#include "device/cuda/gpu.h"

namespace lockstep::cuda {
namespace {

constexpr int kCudaMajor = CUDART_VERSION / 1000;
constexpr int kOldestDriver = kCudaMajor >= 13 ? 580 : 525;

// CUDA has one code for a driver that is missing and for one that is too old.
[[noreturn]] void fail_for_insufficient_driver() {
  int supported = 0;
  cudaDriverGetVersion(&supported);
  if (supported == 0) {
    fail(
        "there is no NVIDIA driver. Install version {} or later or, in a container, pass "
        "--gpus all.",
        kOldestDriver);
  }
  fail(
      "the NVIDIA driver supports CUDA {}, and this build needs CUDA {}. Install driver {} or "
      "later{}.",
      cuda_version_text(supported), kCudaMajor, kOldestDriver,
      supported >= 12000 ? ", or rebuild with CUDA 12" : "");
}

[[noreturn]] void fail_for_no_device() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) {
    fail(
        "the NVIDIA driver finds no GPU. See that nvidia-smi lists one, and that the job or "
        "container was given one.");
  }
  fail(
      "CUDA_VISIBLE_DEVICES=\"{}\" leaves no GPU visible. Unset it, or name a GPU that "
      "`nvidia-smi -L` lists.",
      visible);
}

int count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  switch (status) {
    case cudaErrorInsufficientDriver: fail_for_insufficient_driver();
    case cudaErrorNoDevice: fail_for_no_device();
    case cudaErrorStubLibrary:
      fail(
          "libcuda.so.1 is the CUDA toolkit's stub, not a driver. Take the stubs folder out of "
          "LD_LIBRARY_PATH.");
    case cudaErrorSystemDriverMismatch:
      fail(
          "the NVIDIA driver's library and kernel module differ in version. Reboot to finish the "
          "driver's upgrade.");
    default: check(status, "list the GPUs");
  }
  if (count == 0) fail_for_no_device();
  return count;
}

cudaDeviceProp properties_of(int id) {
  if (const int count = count_gpus(); id < 0 || id >= count) {
    fail("there is no GPU {}: this process sees {}, numbered from 0.", id, counted(count, "GPU"));
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, id), "describe a GPU");
  return properties;
}

// As nvidia-smi writes it.
std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int i = 0; i < std::ssize(uuid.bytes); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

}  // namespace

std::string cuda_version_text(int code) {
  return fmt::format("{}.{}", code / 1000, code % 1000 / 10);
}

std::vector<GpuInfo> list_gpus() {
  std::vector<GpuInfo> gpus(count_gpus());
  for (int id = 0; id < std::ssize(gpus); ++id) gpus[id] = describe_gpu(id);
  return gpus;
}

GpuInfo describe_gpu(int id) {
  const cudaDeviceProp gpu = properties_of(id);
  return {.name = gpu.name,
          .uuid = uuid_text(gpu.uuid),
          .capability = gpu.major * 10 + gpu.minor,
          .memory_bytes = static_cast<Index>(gpu.totalGlobalMem)};
}

std::optional<double> peak_flops(int id, Precision precision) {
  // Dense multiply-adds of a multiprocessor in a cycle. Cards of other capabilities differ in them.
  struct Rates {
    int capability;
    int fp32;
    int tf32;
    int half;
  };
  constexpr std::array kKnown{Rates{80, 64, 512, 1024}, Rates{90, 128, 1024, 2048},
                              Rates{100, 128, 2048, 4096}};
  const cudaDeviceProp gpu = properties_of(id);
  const auto rates = std::ranges::find(kKnown, gpu.major * 10 + gpu.minor, &Rates::capability);
  if (rates == kKnown.end()) return std::nullopt;
  int kilohertz = 0;
  check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, id), "read a GPU's clock rate");
  const int rate = precision == Precision::Fp32   ? rates->fp32
                   : precision == Precision::Tf32 ? rates->tf32
                                                  : rates->half;
  return 2e3 * kilohertz * gpu.multiProcessorCount * rate;
}

GpuProperties caffe_properties(int id) {
  const cudaDeviceProp gpu = properties_of(id);
  // CUDA 13 took these out of cudaDeviceProp.
  const auto attribute = [id](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, id), "describe a GPU");
    return value;
  };
  const auto text = [](const auto& value) { return fmt::format("{}", value); };
  const auto list = [](const auto& values) { return fmt::format("{}", fmt::join(values, ", ")); };
  const auto yes_or_no = [](int value) { return value != 0 ? "Yes" : "No"; };
  return {{"Device id", text(id)},
          {"Major revision number", text(gpu.major)},
          {"Minor revision number", text(gpu.minor)},
          {"Name", gpu.name},
          {"Total global memory", text(gpu.totalGlobalMem)},
          {"Total shared memory per block", text(gpu.sharedMemPerBlock)},
          {"Total registers per block", text(gpu.regsPerBlock)},
          {"Warp size", text(gpu.warpSize)},
          {"Maximum memory pitch", text(gpu.memPitch)},
          {"Maximum threads per block", text(gpu.maxThreadsPerBlock)},
          {"Maximum dimension of block", list(gpu.maxThreadsDim)},
          {"Maximum dimension of grid", list(gpu.maxGridSize)},
          {"Clock rate", text(attribute(cudaDevAttrClockRate))},
          {"Total constant memory", text(gpu.totalConstMem)},
          {"Texture alignment", text(gpu.textureAlignment)},
          {"Concurrent copy and execution", yes_or_no(gpu.asyncEngineCount)},
          {"Number of multiprocessors", text(gpu.multiProcessorCount)},
          {"Kernel execution timeout", yes_or_no(attribute(cudaDevAttrKernelExecTimeout))}};
}

}  // namespace lockstep::cuda
