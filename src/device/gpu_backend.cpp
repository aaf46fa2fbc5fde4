#include "device/gpu_backend.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "device/pip_libraries.h"

namespace lockstep::inline device {
namespace {

std::filesystem::path module_for(int cuda_major) {
  return std::filesystem::path(library_path(load_gpu_backend))
      .replace_filename(fmt::format("liblockstep_cuda{}.so", cuda_major));
}

// CUDA 13 needs a driver that knows it, and has dropped the cards before Turing. With no driver,
// nothing speaks against it.
bool host_suits_cuda_13() {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return true;
  const auto call = [&](const char* name, auto... arguments) {
    const auto function = reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(driver, name));
    return function != nullptr && function(arguments...) == 0;
  };
  int version = 0;
  if (call("cuDriverGetVersion", &version) && version < 13000) return false;
  int count = 0;
  if (!call("cuInit", 0U) || !call("cuDeviceGetCount", &count)) return true;
  // A small old card beside newer ones drives a display, so the best card decides.
  for (int gpu = 0; gpu < count; ++gpu) {
    constexpr int kMajorAttribute = 75;
    constexpr int kMinorAttribute = 76;
    constexpr int kTuring = 75;
    int major = 0;
    int minor = 0;
    call("cuDeviceGetAttribute", &major, kMajorAttribute, gpu);
    call("cuDeviceGetAttribute", &minor, kMinorAttribute, gpu);
    if (10 * major + minor >= kTuring) return true;
  }
  return false;
}

// The versions of CUDA to try, best first. A lone module is tried whatever the host, since it can
// say what is wrong.
std::vector<int> suitable_modules() {
  std::vector majors{13, 12};
  std::erase_if(majors, [](int major) { return !exists(module_for(major)); });
  if (majors.empty())
    fail("this build has no CUDA back end. Install the CUDA toolkit, cuDNN and NCCL, and rebuild.");
  if (majors.size() > 1 && !host_suits_cuda_13()) return {12};
  return majors;
}

// Returns null if a library is missing. The module is never closed, since CUDA's libraries do not
// survive that. It binds lazily, since cudnn-frontend names functions that older libraries lack,
// and never calls them.
const GpuBackend* open_module(int cuda_major) {
  void* const module = dlopen(module_for(cuda_major).c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* const entry = module != nullptr ? dlsym(module, "lockstep_gpu_backend") : nullptr;
  return entry != nullptr ? reinterpret_cast<decltype(&lockstep_gpu_backend)>(entry)() : nullptr;
}

const GpuBackend& open_first_of(const std::vector<int>& majors) {
  // Libraries that the user or the system has put on the search path come before pip's.
  for (const int major : majors) {
    if (const GpuBackend* backend = open_module(major)) return *backend;
  }
  const std::vector<std::filesystem::path> folders = nvidia_package_folders();
  std::vector<std::string> reasons;
  for (const int major : majors) {
    try {
      load_pip_libraries(major, folders);
      if (const GpuBackend* backend = open_module(major)) return *backend;
      fail("{}", dlerror());
    } catch (const Error& error) {
      reasons.push_back(fmt::format("for CUDA {}, {}", major, error.what()));
    }
  }
  fail(
      "the CUDA back end does not load ({}). Add that library's folder to LD_LIBRARY_PATH, or set "
      "LOCKSTEP_PYTHON to a Python that has PyTorch for CUDA {}.",
      fmt::join(reasons, "; "), fmt::join(majors, " or "));
}

const GpuBackend& open_best_module() {
  const std::vector<int> majors = suitable_modules();
  const GpuBackend& first = open_first_of(majors);
  // cuDNN has one name for both versions of CUDA, and wants the NVRTC and cuBLASLt of its own.
  const int of_cudnn = first.cuda_major_of_cudnn();
  try {
    return std::ranges::count(majors, of_cudnn) > 0 ? open_first_of({of_cudnn}) : first;
  } catch (const Error&) {
    return first;
  }
}

}  // namespace

const GpuBackend& load_gpu_backend() {
  static const GpuBackend& backend = open_best_module();
  return backend;
}

}  // namespace lockstep::inline device
