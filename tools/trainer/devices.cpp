// The commands that look at the machine: doctor and device_query.
#include <fmt/ranges.h>
#include <glog/logging.h>

#include <numeric>

#include "core/error.h"
#include "distributed/diagnostics.h"
#include "trainer/commands.h"

namespace lockstep::inline trainer {

void doctor_command(const ProgramCall& call) {
  ProcessGroup& world = call.world;
  FLAGS_minloglevel = std::max(FLAGS_minloglevel, int{google::GLOG_WARNING});
  const auto say = [&](const std::string& text) {
    if (world.is_root()) fmt::print("{}\n", text);
    std::fflush(stdout);
  };
  const std::vector<std::string> hosts = world.all_gather(host_name());
  const bool speaks_for_host =
      std::ranges::find(hosts, host_name()) - hosts.begin() == world.rank();
  const std::string own =
      speaks_for_host ? fmt::format("{}\n    {}", host_name(), fmt::join(check_host(), "\n    "))
                      : "";
  for (const std::string& report : world.all_gather(own)) {
    if (!report.empty()) say(report);
  }

  const Context context(world, with_device_flags({}));
  for (const std::string& line : rank_table(context)) say(line);
  if (world.size() == 1) return say("Run this under mpirun to check the all-reduce too.");
  const AllReduceSpeed speed = check_all_reduce(context);
  world.barrier();  // Any rank may have got a wrong sum.
  say(fmt::format("All-reduce: correct, {:.0f} us for one float, {:.2f} GB/s for 32 MiB",
                  speed.seconds_for_one_float * 1e6, speed.bytes_per_second / 1e9));
}

void device_query_command(const ProgramCall& /*call*/) {
  const GpuBackend& backend = load_gpu_backend();

  std::vector<int> ids = with_device_flags({}).ids;
  if (ids.empty()) {
    ids.resize(backend.inventory().size());
    std::iota(ids.begin(), ids.end(), 0);
  }
  LOG(INFO) << fmt::format("Querying GPUs {}", fmt::join(ids, ","));
  for (const int id : ids) {
    for (const auto& [name, value] : backend.properties(id)) {
      LOG(INFO) << fmt::format("{:<30} {}", name + ":", value);
    }
  }
}

}  // namespace lockstep::inline trainer
