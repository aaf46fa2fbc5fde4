#include "distributed/parallel_groups.h"

#include <glog/logging.h>

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "distributed/agreement.h"

namespace lockstep::inline distributed {
namespace {

void require_whole_copies(int ranks, ParallelDims dims) {
  if (dims.tensor < 1 || dims.pipeline < 1)
    fail("tensor_parallel and pipeline_parallel must be at least 1.");
  const Index each = Index{dims.tensor} * dims.pipeline;
  if (ranks % each == 0) return;
  fail(
      "with tensor_parallel {} and pipeline_parallel {}, a copy of the model takes {} ranks, but "
      "the job has {}. Start {} or a multiple, as with mpirun -np {}.",
      dims.tensor, dims.pipeline, each, ranks, each, each);
}

// This rank's place, once the ranks of each host stand together.
int place_by_host(ProcessGroup& world, int tensor_ranks) {
  const std::vector<std::string> hosts = world.all_gather(host_name());
  std::vector<int> order(hosts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int rank) { return std::ranges::find(hosts, hosts[rank]); });
  bool spans_hosts = false;
  for (std::size_t first = 0; first < order.size(); first += tensor_ranks)
    spans_hosts |= hosts[order[first]] != hosts[order[first + tensor_ranks - 1]];
  LOG_IF(WARNING, spans_hosts)
      << "Tensor-parallel ranks lie on different hosts, and wait for the network twice in each "
         "block. A tensor_parallel that divides the ranks of each host is faster.";
  return static_cast<int>(std::ranges::find(order, world.rank()) - order.begin());
}

}  // namespace

ParallelGroups::ParallelGroups(const Context& context, ParallelDims dims) : dims_(dims) {
  ProcessGroup& world = context.world;
  require_agreement(world, {{"tensor_parallel x pipeline_parallel",
                             fmt::format("{} x {}", dims.tensor, dims.pipeline)}});
  require_whole_copies(world.size(), dims);
  const int place = place_by_host(world, dims.tensor);
  const int in_model = place % (dims.tensor * dims.pipeline);
  stage_ = in_model / dims.tensor;
  model_ = world.split(place - in_model);
  tensor_ = world.split(place / dims.tensor);
  data_ = world.split(model_->rank());

  const std::vector<int> places = all_gather(*model_, in_model);
  for (int stage = 0; stage < dims.pipeline; ++stage) {
    const int wanted = stage * dims.tensor + in_model % dims.tensor;
    peers_.push_back(static_cast<int>(std::ranges::find(places, wanted) - places.begin()));
  }
  if (dims.tensor > 1) context.bind(*tensor_);
  if (dims.pipeline > 1) context.bind(*model_);
}

}  // namespace lockstep::inline distributed
