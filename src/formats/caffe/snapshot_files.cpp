#include "formats/caffe/snapshot_files.h"

#include <google/protobuf/io/coded_stream.h>

#include <map>

#include "core/error.h"
#include "formats/caffe/hdf5_snapshots.h"
#include "formats/caffe/message_stream.h"
#include "formats/file_type.h"
#include "formats/hdf5.h"
#include "io/file.h"
#include "proto/stored.pb.h"

namespace lockstep::inline formats {

namespace {

// What a field of this many bytes takes after its tag.
Index with_length_prefix(Index bytes) {
  return static_cast<Index>(google::protobuf::io::CodedOutputStream::VarintSize64(bytes)) + bytes;
}

// By how much a message grows when one of its fields grows by `added` bytes.
Index growth_around(const auto& field, Index added) {
  const auto before = static_cast<Index>(field.ByteSizeLong());
  return with_length_prefix(before + added) - with_length_prefix(before);
}

// By how much a message grows when each of these outlined blobs gets that many arrays of floats.
Index growth_by_values(const auto& blobs, int arrays) {
  constexpr Index kTagBytes = 1;
  Index growth = 0;
  for (const proto::BlobProto& blob : blobs) {
    const Index bytes = to_shape(blob.shape()).count() * Index{sizeof(float)};
    growth += growth_around(blob, arrays * (kTagBytes + with_length_prefix(bytes)));
  }
  return growth;
}

// The checksum covers every field of the state but the one that holds it.
std::uint32_t checksum_of(proto::SolverState& state) {
  state.clear_checksum();
  state.DiscardUnknownFields();
  std::uint32_t sum = extend_checksum(0, header_of(state));
  for (const auto* blobs : {&state.history(), &state.average()}) {
    for (const proto::BlobProto& blob : *blobs) {
      sum = extend_checksum(sum, as_span(blob.data()));
    }
  }
  return sum;
}

// The checksum and the stamp come first in a .solverstate, so that one that is cut short still has
// them. Their fields have fixed widths.
proto::SolverState front_of(proto::SolverState& state) {
  proto::SolverState front;
  front.set_checksum(checksum_of(state));
  if (!state.has_run()) return front;
  front.set_weights_checksum(state.weights_checksum());
  front.set_average_checksum(state.average_checksum());
  front.set_run(state.run());
  front.set_time(state.time());
  return front;
}

proto::SolverState read_binary_state(const std::string& path) {
  constexpr std::string_view kRole = "solver snapshot";
  proto::SolverState state;
  const auto is_state = [&] { return state.has_iter() && state.has_learned_net(); };
  const auto within_blob = [](proto::BlobProto& blob, int count) {
    blob.mutable_data()->Resize(count, 0);
    return blob.mutable_data()->mutable_data();
  };
  if (stream_message(path, state, within_blob) && is_state()) return state;
  state = {};
  const std::string bytes = read_file(path, kRole, kLargestMessage);
  if (!state.ParseFromString(bytes) || !is_state()) fail_wrong_file_type(path, kRole, bytes);
  return state;
}

}  // namespace

std::vector<StoredLayer> read_caffemodel(const std::string& path,
                                         std::vector<std::string>* class_names) {
  if (is_hdf5_file(path)) return read_hdf5_weights(path, class_names);
  constexpr std::string_view kRole = "weights file";
  proto::StoredNet net;
  const auto is_net = [&] { return net.layer_size() + net.layers_size() > 0; };
  std::map<const proto::BlobProto*, std::vector<float>> data;
  const auto apart = [&](const proto::BlobProto& blob, int count) {
    return (data[&blob] = std::vector<float>(count)).data();
  };
  if (!stream_message(path, net, apart) || !is_net()) {
    data.clear();
    const std::string bytes = read_file(path, kRole, kLargestMessage);
    if (!net.ParseFromString(bytes) || !is_net()) fail_wrong_file_type(path, kRole, bytes);
  }
  if (class_names != nullptr) class_names->assign(net.class_name().begin(), net.class_name().end());
  std::vector<StoredLayer> layers;
  const auto add = [&](const auto& layer) {
    if (layer.blobs_size() == 0) return;
    layers.push_back({layer.name(), {}});
    at(fmt::format("{}: layer \"{}\"", path, layer.name()), [&] {
      for (const proto::BlobProto& blob : layer.blobs()) {
        layers.back().blobs.push_back(
            data.contains(&blob) ? from_proto(blob, std::move(data[&blob])) : from_proto(blob));
      }
    });
  };
  for (const auto& layer : net.layer()) add(layer);
  for (const auto& layer : net.layers()) layer.has_layer() ? add(layer.layer()) : add(layer);
  return layers;
}

proto::SolverState read_solverstate(const std::string& path) {
  proto::SolverState state = is_hdf5_file(path) ? read_hdf5_state(path) : read_binary_state(path);
  const std::optional<std::uint32_t> stored =
      state.has_checksum() ? std::optional(state.checksum()) : std::nullopt;
  if (stored && *stored != checksum_of(state))
    fail("{}: the file is damaged. Resume from an earlier snapshot.", path);
  return state;
}

SnapshotStamp read_solverstate_stamp(const std::string& path) {
  constexpr Index kFrontBytes = 38;
  const std::string bytes =
      is_hdf5_file(path) ? read_hdf5_header(path) : read_file_part(path, {0, kFrontBytes});
  proto::SolverState front;
  if (!front.ParseFromString(bytes)) return {};
  return {front.run(), front.time(), front.weights_checksum(), front.average_checksum()};
}

std::string header_of(proto::SolverState& state) {
  proto::SolverState blobs;
  const auto swap_blobs = [&] {
    blobs.mutable_history()->Swap(state.mutable_history());
    blobs.mutable_average()->Swap(state.mutable_average());
  };
  swap_blobs();
  std::string header = state.SerializeAsString();
  swap_blobs();
  return header;
}

void write_snapshot_file(const std::string& path, const proto::NetParameter& model) {
  path.ends_with(".h5") ? write_hdf5(path, model) : write_messages(path, {&model});
}

void write_snapshot_file(const std::string& path, proto::SolverState& state) {
  const proto::SolverState front = front_of(state);
  if (path.ends_with(".h5"))
    return write_hdf5(path, state, front.SerializeAsString() + header_of(state));
  write_messages(path, {&front, &state});
}

Index snapshot_file_bytes(const std::string& path, const proto::NetParameter& outline,
                          bool with_diff) {
  if (path.ends_with(".h5")) return hdf5_bytes(outline, with_diff);
  auto bytes = static_cast<Index>(outline.ByteSizeLong());
  for (const proto::LayerParameter& layer : outline.layer())
    bytes += growth_around(layer, growth_by_values(layer.blobs(), with_diff ? 2 : 1));
  return bytes;
}

Index snapshot_file_bytes(const std::string& path, proto::SolverState outline) {
  const std::string front = front_of(outline).SerializeAsString();
  if (path.ends_with(".h5")) return hdf5_bytes(outline, front + header_of(outline));
  return static_cast<Index>(front.size() + outline.ByteSizeLong()) +
         growth_by_values(outline.history(), 1) + growth_by_values(outline.average(), 1);
}

}  // namespace lockstep::inline formats
