#include "solver/memory_fit.h"

#include "device/planned_gpu.h"
#include "solver/optimizer.h"
#include "solver/snapshot_plan.h"
#include "solver/test_nets.h"

namespace lockstep::inline solver {
namespace {

using Shard = proto::SolverParameter::Shard;

// Why the run cannot be sharded in this way. Empty if it can.
std::string obstacle_to(Sharding sharding, const SolverConfig& config, const Net& net) {
  if (sharding == Sharding::None) return "";
  if (config->debug_info() || net.description().options.debug_info())
    return "does not go with debug_info, which reads whole weights. Remove one of them.";
  if (sharding == Sharding::Weights && config->snapshot_format() == proto::SolverParameter::HDF5)
    return "does not go with HDF5 snapshots, which one rank would hold whole. Use SAFETENSORS.";
  return "";
}

}  // namespace

std::vector<Sharding> shardings_to_try(const SolverConfig& config, const Net& net) {
  if (net.world().size() == 1) return {Sharding::None};
  if (config->has_shard()) {
    const auto wanted = static_cast<Sharding>(config->shard());
    const std::string obstacle = obstacle_to(wanted, config, net);
    config.require(obstacle.empty(), "shard", obstacle);
    return {wanted};
  }
  std::vector all{Sharding::None, Sharding::Optimizer, Sharding::Weights};
  std::erase_if(all, [&](Sharding own) { return !obstacle_to(own, config, net).empty(); });
  return all;
}

MemoryBudget fit_memory(const SolverConfig& config, const Context& context,
                        const std::vector<Net*>& nets, const ProgramKey& key,
                        const std::function<SolverMemory()>& beside_nets) {
  Net& training = *nets.front();
  const std::vector<Net*> tests(nets.begin() + 1, nets.end());
  const std::vector<Sharding> shardings = shardings_to_try(config, training);
  std::vector<std::string> excesses;
  for (const Sharding sharding : shardings) {
    training.parameters().shard(sharding);
    for (Net* test : tests) test->share_weights(training.parameters());
    // This names the layer at fault, which the plan cannot.
    if (sharding == shardings.back()) require_room_for_weights(training);
    MemoryBudget budget(training, key, tests, beside_nets());
    // Ranks that share a limit pass it together, and only rank 0's plan shows the snapshot.
    excesses = context.world.all_gather(budget.excess(context));
    std::erase(excesses, "");
    if (excesses.empty()) return budget;
  }
  if (shardings.size() == 1) throw OutOfMemory(excesses.front());
  throw OutOfMemory(fmt::format("{} That is with shard: {}.", excesses.front(),
                                proto::SolverParameter::Shard_Name(Shard(shardings.back()))));
}

std::vector<std::string> plan_lines(const SolverConfig& config, const MemoryBudget& budget,
                                    const Net& net) {
  if (net.world().size() == 1) return {budget.summary()};
  const Sharding sharding = net.parameters().sharding();
  return {fmt::format("Sharding: {}{}", proto::SolverParameter::Shard_Name(Shard(sharding)),
                      config->has_shard() ? "" : ", which is the first that fits"),
          budget.summary()};
}

std::vector<std::string> plan_run(const SolverConfig& config, int ranks,
                                  std::optional<Index> gpu_bytes) {
  const Context host(on_cpu());
  Context context(*make_stand_in_group(ranks),
                  gpu_bytes ? make_planned_gpu(host.device->reopen()) : host.device->reopen());
  if (gpu_bytes) context.memory_bytes = std::max<Index>(*gpu_bytes - kPlannedGpuReserveBytes, 0);
  Net net(config.training_net(), context, config.net_setup(ranks, proto::TRAIN, {}));
  const Optimizer optimizer(OptimizerSettings(config), net);
  std::list<TestNet> tests = plan_test_nets(config, context, {}, net);
  std::vector<Net*> nets = nets_of(tests);
  nets.insert(nets.begin(), &net);
  const MemoryBudget budget = fit_memory(config, context, nets, {.mode = Mode::Update}, [&] {
    return SolverMemory{
        .optimizer = optimizer.bytes(),
        .snapshot = SnapshotPlan(config, net, {}, !config->weights().empty()).host_bytes()};
  });
  return plan_lines(config, budget, net);
}

}  // namespace lockstep::inline solver
