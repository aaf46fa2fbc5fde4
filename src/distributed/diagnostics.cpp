#include "distributed/diagnostics.h"

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "core/error.h"
#include "device/cpu/onednn.h"
#include "distributed/mpi_library.h"
#include "distributed/stall.h"

namespace lockstep::inline distributed {
namespace {

constexpr const char* kProblem = "PROBLEM: ";

std::string library_line(const Library& library) {
  if (library.version.empty()) return library.name + ": not found";
  return fmt::format("{}: {} ({})", library.name, library.version, library.path);
}

// Returns the seconds that one takes.
double timed_all_reduce(Device& device, ProcessGroup& group, Index count, Channel channel,
                        int repeats) {
  const auto value_at = [](Index i, int of_rank) { return static_cast<float>(i % 251 + of_rank); };
  const int ranks = group.size();
  const Index bytes = count * size_of(DataType::Float32);
  std::vector<float> values(count);
  for (Index i = 0; i < count; ++i) values[i] = value_at(i, group.rank());
  const Buffer source = device.allocate(bytes, Memory::Device);
  const Buffer total = device.allocate(bytes, Memory::Device);
  const auto stream = device.make_stream(Priority::Normal);
  const auto sum = group.plan({.kind = Collective::Kind::AllReduce,
                               .source = source.get(),
                               .destination = total.get(),
                               .count = count,
                               .channel = channel,
                               .name = "the test of the all-reduce"});

  stream->copy(source.get(), values.data(), bytes);
  sum->enqueue(*stream, nullptr);  // The first one sets up connections.
  stream->synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) sum->enqueue(*stream, nullptr);
  stream->synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  stream->copy(values.data(), total.get(), bytes);
  stream->synchronize();
  for (Index i = 0; i < count; ++i) {
    const float expected =
        (value_at(i, 0) + value_at(i, ranks - 1)) * static_cast<float>(ranks) / 2;
    if (values[i] == expected) continue;
    fail(
        "an all-reduce through {} gave {} for {}. Do not train on these devices. Between GPUs, try "
        "NCCL_P2P_DISABLE=1, and have the IOMMU and ACS settings checked.",
        group.transport_name(), values[i], expected);
  }
  return elapsed.count() / repeats;
}

Diagnostics check_gpus() {
  Diagnostics report;
  try {
    const GpuBackend& backend = load_gpu_backend();
    for (const Library& library : backend.libraries()) report.push_back(library_line(library));
    for (int id = 0; const GpuInfo& gpu : backend.inventory()) {
      const GpuHealth health = backend.health(id);
      report.push_back(fmt::format("GPU {}: {}, sm_{}, {} of {} MiB free, this build has {} for it",
                                   id++, gpu.name, gpu.capability, health.free_bytes >> 20,
                                   gpu.memory_bytes >> 20, health.has_code ? "code" : "no code"));
      if (!health.problem.empty()) report.push_back(kProblem + health.problem);
    }
  } catch (const Error& error) {
    report.push_back(fmt::format("{}no GPU can be used, since {}", kProblem, error.what()));
  }
  return report;
}

}  // namespace

Diagnostics check_shared_memory(Index free_bytes) {
  constexpr Index kEnough = 512 << 20;
  Diagnostics report{fmt::format("Shared memory: {} MiB free in /dev/shm", free_bytes >> 20)};
  if (free_bytes < kEnough) {
    report.push_back(fmt::format(
        "{}NCCL and MPI can fail with so little shared memory. Clear /dev/shm or, in a container, "
        "start it with --shm-size=1g.",
        kProblem));
  }
  return report;
}

Diagnostics check_host() {
  Diagnostics report{library_line(mpi_library()), library_line(cpu::onednn_library())};
  std::error_code error;
  const auto space = std::filesystem::space("/dev/shm", error);
  for (const Diagnostics& more :
       {check_shared_memory(error ? 0 : static_cast<Index>(space.available)), check_gpus()}) {
    report.insert(report.end(), more.begin(), more.end());
  }
  return report;
}

void test_collectives(Device& device, ProcessGroup& group) {
  if (!group.is_bound()) return;
  const std::vector<std::string> hosts = group.all_gather(host_name());
  try {
    for (const Channel channel : {Channel::Inline, Channel::Background})
      timed_all_reduce(device, group, 1, channel, 1);
  } catch (const Error& error) {
    fail("the ranks on {} failed their first all-reduce: {} {}", host_list(hosts), error.what(),
         kNetworkRemedy);
  }
}

AllReduceSpeed check_all_reduce(const Context& context) {
  constexpr Index kLarge = 8 << 20;
  return {timed_all_reduce(*context.device, context.world, 1, Channel::Inline, 100),
          kLarge * sizeof(float) /
              timed_all_reduce(*context.device, context.world, kLarge, Channel::Background, 5)};
}

}  // namespace lockstep::inline distributed
