#include "device/cpu/onednn.h"

#include <fmt/format.h>

#include "device/cpu/onednn_context.h"

namespace lockstep::cpu {

Library onednn_library() {
  const dnnl_version_t& version = *dnnl_version();
  return {"oneDNN", fmt::format("{}.{}.{}", version.major, version.minor, version.patch),
          library_path(dnnl_version)};
}

// The number of an instruction set has the bits of all that it includes.
bool onednn_has_bf16() {
  constexpr unsigned kWanted = dnnl_cpu_isa_avx512_core_bf16;
  return (dnnl_get_effective_cpu_isa() & kWanted) == kWanted;
}

OneDnn::OneDnn(int threads) : context_(std::make_shared<Context>()) { context_->threads = threads; }

void OneDnn::run_parts(Index parts, const std::function<void(int)>& work) const {
  context_->run_parts(parts, work);
}

}  // namespace lockstep::cpu
