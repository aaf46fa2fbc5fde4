#include "support/devices.h"

#include <cstdlib>

#include "core/error.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu_backend.h"
#include "support/shuffled_device.h"

namespace lockstep::test {
namespace {

std::string reason_for_no_gpu() {
  try {
    load_gpu_backend().inventory();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

Context bound_context(ProcessGroup& ranks, std::unique_ptr<Device> device, Backend backend) {
  Context context(ranks, std::move(device));
  context.backend = backend;
  context.world.bind(*context.device, backend);
  return context;
}

Context connect_as_separate_hosts(ProcessGroup& ranks) {
  setenv("NCCL_HOSTID", fmt::format("host{}", world().rank()).c_str(), 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  return bound_context(ranks, load_gpu_backend().open(0), Backend::Nccl);
}

}  // namespace

std::vector<std::string> available_devices() {
  if (const char* only = std::getenv("LOCKSTEP_TEST_DEVICE")) return {only};
  static const bool kHasGpu = reason_for_no_gpu().empty();
  if (kHasGpu) return {"cpu", "shuffled", "gpu"};
  return {"cpu", "shuffled"};
}

void announce_devices() {
  if (std::getenv("LOCKSTEP_TEST_DEVICE") != nullptr) return;
  if (const std::string reason = reason_for_no_gpu(); !reason.empty()) {
    fmt::print("SKIPPED on the GPU: every test, since {}\n", reason);
  }
}

boost::test_tools::assertion_result has_gpu(boost::unit_test::test_unit_id test) {
  if (available_devices().back() == "gpu") return true;
  fmt::print("SKIPPED: {}, since no GPU is tested\n",
             boost::unit_test::framework::get(test, boost::unit_test::TUT_ANY).p_name.get());
  return false;
}

ProcessGroup& solo() {
  static const auto kSolo = make_single_rank_group();
  return *kSolo;
}

Context make_context(const std::string& device, ProcessGroup& ranks) {
  if (device == "nccl") return connect_as_separate_hosts(ranks);
  if (device == "gpu") {
    const auto gpus = load_gpu_backend().inventory().size();
    DeviceRequest request{.mode = DeviceRequest::Mode::Gpu, .origin = "The test"};
    for (int i = 0; i < ranks.size(); ++i) request.ids.push_back(static_cast<int>(i % gpus));
    return {ranks, request};
  }
  static unsigned seed = 0;
  if (device == "shuffled")
    return bound_context(ranks, make_shuffled_device({.seed = ++seed + world().rank()}),
                         Backend::Mpi);
  if (device != "cpu") fail("there is no test device \"{}\".", device);
  return bound_context(ranks, make_cpu_device(world().size() > 1 ? 1 : 2), Backend::Mpi);
}

}  // namespace lockstep::test
