#include "solver/snapshot_plan.h"

#include "core/portable.h"
#include "formats/caffe/blob.h"
#include "net/parameter_names.h"
#include "net/weights.h"
#include "solver/checkpoint_manager.h"
#include "solver/optimizer.h"

namespace lockstep::inline solver {
namespace {

Index bytes_of_values(const auto& blobs) {
  Index floats = 0;
  for (const proto::BlobProto& blob : blobs) floats += to_shape(blob.shape()).count();
  return floats * Index{sizeof(float)};
}

std::string size_text(Index bytes) {
  if (bytes < (10 << 20)) return counted(bytes, "byte");
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

// Adds the counters of a state, each at its longest.
proto::SolverState with_counters(proto::SolverState state, const SolverConfig& config,
                                 const Net& net) {
  constexpr Index kLongest = std::numeric_limits<Index>::max();
  const int last = config->max_iter();
  state.set_iter(last);
  state.set_current_step(last);
  state.set_position(kLongest);
  state.set_random_seed(kLongest);
  state.set_weights_checksum(0);
  state.set_average_checksum(0);
  state.set_run(0);
  state.set_time(0);
  state.set_solver_type(std::string(OptimizerSettings(config).type_name()));
  if (!config->has_snapshot_minutes())
    state.mutable_periodic_iter()->Resize(kPeriodicSnapshotsKept + 1, last);
  state.set_ranks(net.world().size());
  state.set_batch(net.info().global_batch() * config->iter_size());
  state.mutable_recent_loss()->Resize(std::min(config->average_loss(), last), 0);
  std::ranges::fill(*state.mutable_test_position(), kLongest);
  if (config->snapshot_keep() > 0) {
    state.set_best_iter(last);
    state.set_best_score(0);
  }
  if (net.executor().precision() == Precision::Fp16) {
    state.mutable_loss_scale()->Resize(2, 0);
    state.set_skipped_updates(last);
  }
  return state;
}

}  // namespace

SnapshotPlan::SnapshotPlan(const SolverConfig& config, const Net& net, proto::SolverState header,
                           bool loads_weights)
    : config_(config),
      net_(net),
      snapshot_{with_counters(std::move(header), config, net),
                named_weights(net, config->snapshot_diff()),
                OptimizerSettings(config).outline_state(net), net.parameters().has_shares()},
      format_(config->snapshot_format()),
      has_base_(loads_weights && net.info().parameters.has_adapters()) {
  if (!config->has_snapshot_format() && (has_base_ || passes_protobuf_limit()))
    format_ = proto::SolverParameter::SAFETENSORS;
  if (has_base_ && is_safetensors(format_))
    leave_out(snapshot_.weights, net, [](const Parameter& own) { return !own.is_mutable(); });
}

Index SnapshotPlan::host_bytes() const {
  const auto header_bytes = static_cast<Index>(snapshot_.header.ByteSizeLong());
  // The header is held both as a message and serialized.
  if (is_safetensors(format_)) return streaming_bytes(net_) + 2 * header_bytes;
  Index model_bytes = 0;
  Index largest_layer = 0;
  for (const proto::LayerParameter& layer : snapshot_.weights.outline.layer()) {
    model_bytes += bytes_of_values(layer.blobs());
    largest_layer = std::max(largest_layer, bytes_of_values(layer.blobs()));
  }
  if (snapshot_.is_streamed(format_))
    return (snapshot_.weights.gradients ? 2 : 1) * largest_layer + 2 * header_bytes;
  const proto::SolverState state =
      to_solverstate({}, snapshot_.weights, snapshot_.optimizer, BlobValues::Omit);
  const int copies_of_weights =
      1 + (snapshot_.weights.gradients ? 1 : 0) + (snapshot_.optimizer.average ? 1 : 0);
  return header_bytes + copies_of_weights * model_bytes + bytes_of_values(state.history()) +
         bytes_of_values(state.average());
}

std::vector<SnapshotFile> SnapshotPlan::files() const {
  return files_of(snapshot_, {config_.snapshot_prefix(), config_->max_iter(), format_});
}

bool SnapshotPlan::passes_protobuf_limit() const {
  return format_ == proto::SolverParameter::BINARYPROTO &&
         std::ranges::max(files(), {}, &SnapshotFile::bytes).bytes >= kLargestMessage;
}

std::string SnapshotPlan::unsuitable_layer() const {
  if (format_ == proto::SolverParameter::SAFETENSORS) return name_unfit_for_safetensors(net_);
  if (format_ == proto::SolverParameter::HDF5) {
    if (std::string problem = name_unfit_for_hdf5(net_); !problem.empty()) return problem;
  }
  for (const auto& [key, layer] : net_.parameters().layers()) {
    const std::string place = net_.description().layers[layer].place();
    for (const ParameterUse& use : net_.parameters().of_layer(layer)) {
      if (use.shape.count() <= kLargestMessage) continue;
      return fmt::format(
          "{}: Caffe's formats cannot hold a blob of {}. Use snapshot_format: SAFETENSORS.", place,
          use.shape);
    }
  }
  return "";
}

// The most snapshots that are on the disk at once, without those that the clock or a signal asks
// for.
Index SnapshotPlan::count_on_disk(int first_iteration) const {
  const int last = config_->max_iter();
  const int every = config_->snapshot();
  if (first_iteration > 0 && first_iteration >= last) return 0;
  const Index periodic = every > 0 ? last / every - first_iteration / every : 0;
  const bool has_final = config_->snapshot_after_train() && (every == 0 || last % every != 0);
  const Index written = std::max<Index>(periodic + (has_final ? 1 : 0), 1);
  if (config_->snapshot_keep() == 0) return written;
  // An old snapshot is removed only once the new one is whole.
  return std::min<Index>(written, config_->snapshot_keep() + Index{1});
}

std::string SnapshotPlan::lack_of_space(const StorageLimits& limits, Index snapshots) const {
  constexpr Index kBlockBytes = 4096;
  Index each = 0;
  for (const SnapshotFile& file : files()) each += round_up(file.bytes, kBlockBytes);
  if (!limits.free_space || snapshots <= *limits.free_space / each) return "";
  return fmt::format(
      "{}: the disk of {} has {} free, which is too little for {} of {}. Make room there, {}",
      config_.place("snapshot_prefix"), config_.snapshot_prefix(), size_text(*limits.free_space),
      counted(snapshots, "snapshot"), size_text(each),
      *limits.free_space / each >= 2
          ? "choose another snapshot_prefix, or keep fewer with snapshot_keep."
          : "or choose another snapshot_prefix.");
}

std::string SnapshotPlan::obstacle(const StorageLimits& limits, int first_iteration) const {
  if (std::string reason = unsuitable_layer(); !reason.empty()) return reason;
  const SnapshotFile largest = std::ranges::max(files(), {}, &SnapshotFile::bytes);
  if (passes_protobuf_limit()) {
    return fmt::format(
        "{}: {} would take {}, past Protobuf's limit of 2 GiB. Use snapshot_format: SAFETENSORS.",
        config_.place("snapshot_format"), largest.path, size_text(largest.bytes));
  }
  if (limits.file_size && largest.bytes > *limits.file_size) {
    return fmt::format("{} would take {}, but ulimit -f allows a file only {}. Raise that limit.",
                       largest.path, size_text(largest.bytes), size_text(*limits.file_size));
  }
  // For later snapshots, room may yet be made, and a failed write spares the earlier snapshots.
  return lack_of_space(limits, std::min<Index>(count_on_disk(first_iteration), 1));
}

std::string SnapshotPlan::risk(const StorageLimits& limits, int first_iteration) const {
  const Index counted_ones = count_on_disk(first_iteration);
  if (counted_ones == 0) return "";
  const bool is_timed = !config_->has_snapshot_minutes() || config_->snapshot_minutes() > 0;
  const bool keeps_best = config_->snapshot_keep() > 0 && config_->test_interval() > 0;
  return lack_of_space(
      limits, counted_ones + (is_timed ? kPeriodicSnapshotsKept : 0) + (keeps_best ? 1 : 0));
}

}  // namespace lockstep::inline solver
