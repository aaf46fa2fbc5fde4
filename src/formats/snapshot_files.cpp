#include "formats/snapshot_files.h"

#include "core/error.h"
#include "formats/file.h"
#include "formats/hdf5.h"
#include "formats/hdf5_snapshots.h"
#include "formats/mix_up.h"
#include "proto/stored.pb.h"

namespace lockstep {

namespace {

void write_message(const std::string& path, const auto& message) {
  if (path.ends_with(".h5")) return write_hdf5(path, message);
  if (static_cast<Index>(message.ByteSizeLong()) > kLargestMessage) {
    fail("{} would pass Protobuf's limit of 2 GiB. Use snapshot_format: HDF5.", path);
  }
  write_file(path, message.SerializeAsString());
}

}  // namespace

std::vector<StoredLayer> read_caffemodel(const std::string& path) {
  if (is_hdf5_file(path)) return read_hdf5_weights(path);
  constexpr std::string_view kRole = "weights file";
  proto::StoredNet net;
  if (const std::string bytes = read_file(path, kRole, kLargestMessage);
      !net.ParseFromString(bytes) || net.layer_size() + net.layers_size() == 0) {
    fail_mixed_up(path, kRole, bytes);
  }
  std::vector<StoredLayer> layers;
  const auto add = [&](const auto& layer) {
    if (layer.blobs_size() == 0) return;
    layers.push_back({layer.name(), {}});
    at(fmt::format("{}: layer \"{}\"", path, layer.name()), [&] {
      for (const proto::BlobProto& blob : layer.blobs())
        layers.back().blobs.push_back(from_proto(blob));
    });
  };
  for (const auto& layer : net.layer()) add(layer);
  for (const auto& layer : net.layers()) layer.has_layer() ? add(layer.layer()) : add(layer);
  return layers;
}

proto::SolverState read_solverstate(const std::string& path) {
  if (is_hdf5_file(path)) return read_hdf5_state(path);
  constexpr std::string_view kRole = "solver snapshot";
  const std::string bytes = read_file(path, kRole, kLargestMessage);
  proto::SolverState state;
  if (!state.ParseFromString(bytes) || !state.has_iter() || !state.has_learned_net()) {
    fail_mixed_up(path, kRole, bytes);
  }
  return state;
}

void write_snapshot_file(const std::string& path, const proto::NetParameter& model) {
  write_message(path, model);
}

void write_snapshot_file(const std::string& path, const proto::SolverState& state) {
  write_message(path, state);
}

}  // namespace lockstep
