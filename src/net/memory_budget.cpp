#include "net/memory_budget.h"

#include "distributed/memory_share.h"

namespace lockstep::inline net {
namespace {

double in_mebibytes(Index bytes) { return static_cast<double>(bytes) / (1 << 20); }

// A prefetcher has two batches on the device, and at least four more in the host's memory.
constexpr Index kBatchesOnDevice = 2;
constexpr Index kBatchesOnHost = 4;

// For what no plan lists: compiled kernels, the samples being decoded, and buffers of files.
constexpr Index kHostReserveBytes = 32 << 20;
// Reading a state takes some of that, and a run that could start must be able to resume.
constexpr Index kHostReserveOnResuming = 24 << 20;

Index fed_batch_bytes(const CompiledGraph& plan) {
  Index bytes = 0;
  for (const auto& [layer, fields] : plan.forward->data_fields) {
    for (const Value field : fields) bytes += info(field).bytes();
  }
  return bytes;
}

Index state_bytes(const CompiledGraph& plan) {
  Index bytes = 0;
  for (const auto& [key, state] : plan.forward->states) bytes += info(state).bytes();
  return bytes;
}

}  // namespace

MemoryBudget::MemoryBudget(const Net& first, const ProgramKey& key, const std::vector<Net*>& tests,
                           const SolverMemory& solver)
    : first_(first), key_(key), solver_(solver), on_gpu_(first.executor().device().is_gpu()) {
  const auto add = [&](const Net& net, const ProgramKey& own) {
    const CompiledGraph plan = net.plan(own);
    const auto workspaces = net.workspace_bytes(plan);
    for (int stream_id = 0; stream_id < kStreamCount; ++stream_id)
      workspaces_[stream_id] = std::max(workspaces_[stream_id], workspaces[stream_id]);
    weights_ += net.parameters().weight_bytes();
    gradients_ += own.mode == Mode::Forward ? 0 : net.parameters().gradient_bytes();
    sources_ += std::ssize(plan.forward->data_fields);
    pinned_ += on_gpu_ ? (kBatchesOnHost + net.info().batches_kept()) * fed_batch_bytes(plan) : 0;
    return blobs_of(plan, net);
  };
  for (Net* test : tests) tests_ = tests_.beside(add(*test, {}));
  blobs_ = tests_.beside(add(first, key));
}

MemoryBudget::Blobs MemoryBudget::blobs_of(const CompiledGraph& plan, const Net& net) const {
  const Index batches =
      kBatchesOnDevice + (on_gpu_ ? 0 : kBatchesOnHost + net.info().batches_kept());
  return {plan.memory.persistent_bytes + state_bytes(plan) + batches * fed_batch_bytes(plan),
          plan.memory.scratch_bytes};
}

Index MemoryBudget::fixed_bytes() const {
  return weights_ + solver_.weights_copy + gradients_ + solver_.optimizer + workspaces_[0] +
         workspaces_[1] + (on_gpu_ ? 0 : file_bytes());
}

std::string MemoryBudget::summary() const {
  const bool is_for_weights = solver_.loading > solver_.snapshot && solver_.loaded == 0;
  const std::string files = fmt::format(
      "{} {:.1f}", is_for_weights ? "weights to load" : "snapshot", in_mebibytes(file_bytes()));
  const std::string on_device = fmt::format(
      "Planned memory of a rank: {:.1f} MiB (weights {:.1f}, gradients and history {:.1f}, blobs "
      "{:.1f}, workspace {:.1f}",
      in_mebibytes(total()), in_mebibytes(weights_ + solver_.weights_copy),
      in_mebibytes(gradients_ + solver_.optimizer), in_mebibytes(blobs_.total()),
      in_mebibytes(workspaces_[0] + workspaces_[1]));
  if (!on_gpu_) return on_device + (file_bytes() > 0 ? ", " + files : "") + ")";
  return fmt::format("{}), and {:.1f} MiB on its host (input buffers {:.1f}, {})", on_device,
                     in_mebibytes(pinned_ + file_bytes()), in_mebibytes(pinned_), files);
}

bool MemoryBudget::fits(Index batch_size, Index limit) const {
  ProgramKey smaller = key_;
  smaller.samples = batch_size * first_.info().options.ranks;
  try {
    return fixed_bytes() + tests_.beside(blobs_of(first_.plan(smaller), first_)).total() <= limit;
  } catch (const Error&) {
    return false;  // Some layer needs the batch as it is.
  }
}

std::string MemoryBudget::batch_remedy(Index limit) const {
  Index fitting = 0;
  for (Index too_large = divide_up(first_.info().global_batch(), first_.info().options.ranks);
       too_large - fitting > 1;) {
    const Index middle = (fitting + too_large) / 2;
    (fits(middle, limit) ? fitting : too_large) = middle;
  }
  const std::string remedy =
      fitting > 0
          ? fmt::format("A batch of {} a rank fits, and iter_size makes up for the rest.", fitting)
      : fixed_bytes() < limit && fixed_bytes() + tests_.total() > limit
          ? "Give the test net a smaller batch."
          : "No batch fits.";
  return remedy + " recompute: true and precision: BF16 need less memory.";
}

std::string MemoryBudget::excess(const Context& context) const {
  const Index on_host = on_gpu_ ? pinned_ + file_bytes() : total();
  const bool is_allocated = first_.parameters().is_allocated();
  const Index held =
      solver_.loaded + (on_gpu_ || !is_allocated ? 0 : weights_ + gradients_ + solver_.optimizer);
  const Index threads =
      context.cpu_threads + sources_ * context.loader_threads + 1;  // And the writer.
  const Index reserve = solver_.loaded > 0 ? kHostReserveOnResuming : kHostReserveBytes;
  const MemoryHeadroom spare =
      spare_host_memory(context.world, {on_host - held + reserve, threads});
  const Index host_limit = std::max<Index>(on_host + spare.bytes, 0);
  if (total() > context.memory_bytes && (on_gpu_ || context.memory_bytes < host_limit)) {
    return fmt::format("{}, but there are only {:.1f} MiB. {}", summary(),
                       in_mebibytes(context.memory_bytes), batch_remedy(context.memory_bytes));
  }
  if (spare.bytes >= 0) return "";
  return fmt::format("{}, but {} leaves only {:.1f} MiB. Give the job more memory.{}", summary(),
                     spare.limit, in_mebibytes(host_limit),
                     on_gpu_ ? "" : " " + batch_remedy(host_limit));
}

void MemoryBudget::reserve(Executor& executor) const {
  executor.scratch(blobs_.scratch);
  executor.reserve_workspaces(workspaces_);
}

void require_room_for_weights(const Net& net) {
  const ParameterStore& parameters = net.parameters();
  Index largest = 0;  // A filler makes its values on the host.
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.is_shared && !parameter.request.starts_at_zero())
      largest = std::max(largest, parameter.padded_count() * Index{sizeof(float)});
  }
  const Index arenas = net.executor().device().is_gpu()
                           ? 0
                           : parameters.weight_bytes() + parameters.gradient_bytes();
  blame_largest_layer(net.info(), [&] { require_host_memory(net.world(), largest + arenas); });
}

void blame_largest_layer(const NetInfo& net, const std::function<void()>& allocate) {
  try {
    allocate();
  } catch (const Error& error) {
    fail("{}: its weights are the net's largest, and {}",
         net.description.layers[net.parameters.largest_layer()].place(), error.what());
  }
}

}  // namespace lockstep::inline net
