// NVRTC. The real library compiles, but what it gives as a cubin is the PTX, which the simulator
// runs. While counting, the real cubin follows that, for the check of the machine code.
#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <algorithm>

#include "simulator/machine.h"

// The real library's function of that name.
#define REAL_NVRTC(function)                                                \
  reinterpret_cast<decltype(&(function))>(lockstep::simulator::real_symbol( \
      fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000), #function))

namespace lockstep::simulator {
namespace {

std::string image_of(nvrtcProgram program) {
  std::size_t text_bytes = 0;
  std::size_t cubin_bytes = 0;
  REAL_NVRTC(nvrtcGetPTXSize)(program, &text_bytes);
  REAL_NVRTC(nvrtcGetCUBINSize)(program, &cubin_bytes);
  std::string image(text_bytes + cubin_bytes, '\0');
  REAL_NVRTC(nvrtcGetPTX)(program, image.data());
  if (cubin_bytes > 0) REAL_NVRTC(nvrtcGetCUBIN)(program, &image[text_bytes]);
  return image;
}

}  // namespace
}  // namespace lockstep::simulator

using namespace lockstep::simulator;

// NOLINTBEGIN(readability-identifier-naming)
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  if (is_in_nvidia_library(__builtin_return_address(0)))
    return REAL_NVRTC(nvrtcCompileProgram)(program, count, options);
  const nvrtcResult status = api_call(__func__, NVRTC_ERROR_COMPILATION,
                                      [](Machine& machine) { ++machine.control.compilations; });
  if (status != NVRTC_SUCCESS) return status;
  // Machine code would take as long again as the PTX.
  std::vector<std::string> changed(options, options + count);
  std::vector<const char*> words;
  for (std::string& option : changed) {
    const std::size_t real = option.find("=sm_");
    if (real != std::string::npos && !settings().is_counting()) option.replace(real, 3, "=compute");
    words.push_back(option.c_str());
  }
  return REAL_NVRTC(nvrtcCompileProgram)(program, count, words.data());
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
  *bytes = image_of(program).size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::ranges::copy(image_of(program), cubin);
  return NVRTC_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)
