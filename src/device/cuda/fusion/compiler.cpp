#include "device/cuda/fusion/compiler.h"

#include <fmt/ranges.h>
#include <nvrtc.h>

#include <csignal>
#include <map>
#include <mutex>
#include <unordered_map>

#include "core/error.h"
#include "core/handle.h"
#include "core/text.h"
#include "device/cuda/fusion/kernel_cache.h"
#include "device/cuda/libraries.h"
#include "io/file.h"

namespace lockstep::cuda {
namespace {

constexpr std::string_view kHeaders =
#include "fusion_headers.inc"
    ;

constexpr const char* kWithoutFusion = "or train with `fuse: false`, which is slower.";

void destroy_program(nvrtcProgram program) { nvrtcDestroyProgram(&program); }

// Machine code also runs on the later cards of its generation.
int architecture_for(const GpuInfo& card) {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtcGetSupportedArchs(known.data());
  for (int capability = card.capability; capability / 10 == card.capability / 10; --capability) {
    if (std::ranges::count(known, capability) > 0) return capability;
  }
  fail("NVRTC {} cannot compile fused kernels for {} (sm_{}). Install a newer CUDA, {}",
       nvrtc_version(), card.name, card.capability, kWithoutFusion);
}

std::vector<std::string> options_for(const GpuInfo& card) {
  // Without contraction a value has the same bits in every kernel that recomputes it, which a
  // comparison with a stored maximum relies on.
  std::vector<std::string> options{fmt::format("--gpu-architecture=sm_{}", architecture_for(card)),
                                   "--std=c++20", "--device-as-default-execution-space",
                                   "--fmad=false", "--disable-warnings"};
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  if (std::pair(major, minor) >= std::pair(12, 4)) options.emplace_back("--minimal");
  return options;
}

std::string log_of(nvrtcProgram program) {
  std::size_t bytes = 1;
  nvrtcGetProgramLogSize(program, &bytes);
  std::string log(bytes, '\0');
  nvrtcGetProgramLog(program, log.data());
  return std::string(trimmed(log.c_str()));
}

std::string compile(const KernelSource& source, const std::vector<std::string>& options) {
  Handle<nvrtcProgram, destroy_program> program;
  const auto require = [&](nvrtcResult status) {
    if (status == NVRTC_SUCCESS) return;
    fail("NVRTC could not compile a fused kernel ({}: {}). Check NVRTC with `trainer doctor`, {}",
         nvrtcGetErrorString(status), log_of(program.get()), kWithoutFusion);
  };
  const std::string text = std::string(kHeaders) + source.text;
  require(nvrtcCreateProgram(OutPointer(program), text.c_str(), source.name.c_str(), 0, nullptr,
                             nullptr));
  std::vector<const char*> words(options.size());
  std::ranges::transform(options, words.begin(), [](const auto& word) { return word.c_str(); });
  require(nvrtcCompileProgram(program.get(), static_cast<int>(words.size()), words.data()));
  std::size_t bytes = 0;
  require(nvrtcGetCUBINSize(program.get(), &bytes));
  std::string cubin(bytes, '\0');
  require(nvrtcGetCUBIN(program.get(), cubin.data()));
  return cubin;
}

}  // namespace

void warm_up_nvrtc() {
  sigset_t held;
  sigset_t held_before;
  sigemptyset(&held);
  std::map<int, struct sigaction> actions;
  for (const int number : {SIGINT, SIGTERM, SIGXFSZ}) {
    sigaddset(&held, number);
    sigaction(number, nullptr, &actions[number]);
  }
  pthread_sigmask(SIG_BLOCK, &held, &held_before);
  // A failure is reported when a kernel is needed.
  Handle<nvrtcProgram, destroy_program> program;
  if (nvrtcCreateProgram(OutPointer(program), "", "empty", 0, nullptr, nullptr) == NVRTC_SUCCESS)
    nvrtcCompileProgram(program.get(), 0, nullptr);
  for (const auto& [number, action] : actions) sigaction(number, &action, nullptr);
  pthread_sigmask(SIG_SETMASK, &held_before, nullptr);
}

const std::string& cubin_for(const KernelSource& source, const GpuInfo& card) {
  static const std::string kHeadersChecksum = checksum_text(extend_checksum(0, kHeaders));
  const std::vector<std::string> options = options_for(card);
  // The card's name keeps the simulator's code from real cards.
  const std::string key =
      fmt::format("{}, NVRTC {}, headers {}, {}\n{}", card.name, nvrtc_version(), kHeadersChecksum,
                  fmt::join(options, " "), source.text);

  // Sessions that start together want the same kernels, so one compiles while the others wait.
  static std::mutex turn;
  static std::unordered_map<std::string, std::string> cubins;
  const std::scoped_lock lock(turn);
  if (const auto known = cubins.find(key); known != cubins.end()) return known->second;
  const KernelCache cache(default_kernel_folder());
  std::optional<std::string> cubin = cache.find(source.name, key);
  if (!cubin) {
    cubin = compile(source, options);
    cache.store(source.name, key, *cubin);
  }
  return cubins[key] = std::move(*cubin);
}

}  // namespace lockstep::cuda
