#include "formats/snapshot_files.h"

#include "core/error.h"
#include "formats/file.h"
#include "formats/mix_up.h"
#include "proto/stored.pb.h"

namespace lockstep {

std::vector<StoredLayer> read_caffemodel(const std::string& path) {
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
  constexpr std::string_view kRole = "solver snapshot";
  const std::string bytes = read_file(path, kRole, kLargestMessage);
  proto::SolverState state;
  if (!state.ParseFromString(bytes) || !state.has_iter() || !state.has_learned_net()) {
    fail_mixed_up(path, kRole, bytes);
  }
  return state;
}

void write_message(const std::string& path, const google::protobuf::Message& message) {
  if (static_cast<Index>(message.ByteSizeLong()) > kLargestMessage) {
    fail("{} would pass Protobuf's limit of 2 GiB. Use a smaller net.", path);
  }
  write_file(path, message.SerializeAsString());
}

}  // namespace lockstep
