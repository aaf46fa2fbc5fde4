#include "solver/snapshot.h"

#include <fmt/format.h>

#include "formats/caffe/positional_blobs.h"
#include "formats/caffe/snapshot_files.h"
#include "formats/safetensors_snapshots.h"

namespace lockstep::inline solver {
namespace {

std::function<void(const std::string&)> weights_writer(const NamedWeights& weights,
                                                       SnapshotFormat format, bool streams) {
  if (is_safetensors(format))
    return [file = to_safetensors(weights)](const std::string& path) { file.write(path); };
  if (streams) return [weights](const std::string& path) { stream_snapshot_file(path, weights); };
  return [model = to_caffemodel(weights)](const std::string& path) {
    write_snapshot_file(path, model);
  };
}

}  // namespace

SnapshotPaths::SnapshotPaths(const std::string& prefix, int iteration, SnapshotFormat format)
    : format(format) {
  const std::string stem = fmt::format("{}_iter_{}", prefix, iteration);
  const std::string ending = format == proto::SolverParameter::SAFETENSORS ? ".safetensors"
                             : format == proto::SolverParameter::HDF5      ? ".h5"
                                                                           : "";
  const std::string kind = format == proto::SolverParameter::SAFETENSORS ? "" : ".caffemodel";
  weights = stem + kind + ending;
  averaged_weights = stem + "_ema" + kind + ending;
  state = stem + ".solverstate" + ending;
}

std::vector<SnapshotFile> files_of(const Snapshot& snapshot, const SnapshotPaths& paths) {
  const auto weights_file = [&](const std::string& path, const NamedWeights& weights) {
    return SnapshotFile{
        path, is_safetensors(paths.format)
                  ? to_safetensors(weights).bytes()
                  : snapshot_file_bytes(path, weights.outline, weights.gradients.has_value())};
  };
  proto::SolverState header = snapshot.header;
  header.set_learned_net(paths.weights);
  const Index state_bytes =
      is_safetensors(paths.format)
          ? to_safetensors(header, snapshot.optimizer).bytes()
          : snapshot_file_bytes(paths.state, to_solverstate(header, snapshot.weights,
                                                            snapshot.optimizer, BlobValues::Omit));
  std::vector files{weights_file(paths.weights, snapshot.weights), {paths.state, state_bytes}};
  if (const auto& average = snapshot.optimizer.average)
    files.push_back(weights_file(paths.averaged_weights, averaged(snapshot.weights, *average)));
  return files;
}

SnapshotWriter::SnapshotWriter(Snapshot snapshot, SnapshotFormat format)
    : state(std::move(snapshot.header)) {
  const bool streams = snapshot.is_streamed(format);
  write_weights = weights_writer(snapshot.weights, format, streams);
  if (const auto& average = snapshot.optimizer.average)
    write_averaged_weights = weights_writer(averaged(snapshot.weights, *average), format, streams);
  if (is_safetensors(format)) {
    write_state = [optimizer = std::move(snapshot.optimizer)](const std::string& path,
                                                              const proto::SolverState& header) {
      to_safetensors(header, optimizer).write(path);
    };
    return;
  }
  if (streams) {
    write_state = [own = std::move(snapshot)](const std::string& path,
                                              const proto::SolverState& header) {
      stream_snapshot_file(path, header, own.weights, own.optimizer);
    };
    return;
  }
  state = to_solverstate(std::move(state), snapshot.weights, snapshot.optimizer, BlobValues::Read);
  write_state = [](const std::string& path, proto::SolverState& whole) {
    write_snapshot_file(path, whole);
  };
}

}  // namespace lockstep::inline solver
