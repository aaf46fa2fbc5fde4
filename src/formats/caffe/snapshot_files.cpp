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

// Serializes a state without its blobs. They are taken out meanwhile, which spares a copy of them.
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

// The checksum covers every field of the state but the one that holds it, and then the blobs' data.
std::uint32_t checksum_of_header(proto::SolverState& state) {
  state.clear_checksum();
  state.DiscardUnknownFields();
  return extend_checksum(0, header_of(state));
}

std::uint32_t checksum_of(proto::SolverState& state) {
  std::uint32_t sum = checksum_of_header(state);
  for (const auto* blobs : {&state.history(), &state.average()}) {
    for (const proto::BlobProto& blob : *blobs) sum = extend_checksum(sum, as_span(blob.data()));
  }
  return sum;
}

std::uint32_t checksum_of(SolverStateFile& file) {
  std::uint32_t sum = checksum_of_header(file.header);
  for (const auto* blobs : {&file.history, &file.average}) {
    for (const StoredBlob& blob : *blobs) {
      in_pieces({blob.tensor.shape, blob.source()}).read([&](Index, std::span<const float> piece) {
        sum = extend_checksum(sum, piece);
      });
    }
  }
  return sum;
}

// The checksum and the stamp come first in a .solverstate, so that one that is cut short still has
// them. Their fields have fixed widths.
proto::SolverState front_of(const proto::SolverState& state, std::uint32_t checksum) {
  proto::SolverState front;
  front.set_checksum(checksum);
  if (!state.has_run()) return front;
  front.set_weights_checksum(state.weights_checksum());
  front.set_average_checksum(state.average_checksum());
  front.set_run(state.run());
  front.set_time(state.time());
  return front;
}

// Throws Error unless the file has a message for which `is_wanted` holds.
BlobsInFile open_binary(const std::string& path, std::string_view role,
                        google::protobuf::Message& message,
                        const std::function<bool()>& is_wanted) {
  if (auto blobs = open_message(path, message); blobs && is_wanted()) return std::move(*blobs);
  const std::string bytes = read_file(path, role, kLargestMessage);
  if (!message.ParseFromString(bytes) || !is_wanted()) fail_wrong_file_type(path, role, bytes);
  return {};
}

void write_messages(const std::string& path,
                    std::initializer_list<const google::protobuf::Message*> messages) {
  Index bytes = 0;
  for (const auto* message : messages) bytes += static_cast<Index>(message->ByteSizeLong());
  require_parsable_size(path, bytes);
  AtomicFile file(path);
  for (const auto* message : messages) append_message(file, *message);
  file.commit();
}

}  // namespace

std::vector<StoredLayer> open_caffemodel(const std::string& path,
                                         std::vector<std::string>* class_names) {
  if (is_hdf5_file(path)) return read_hdf5_weights(path, class_names);
  proto::StoredNet net;
  const BlobsInFile blobs = open_binary(path, "weights file", net,
                                        [&] { return net.layer_size() + net.layers_size() > 0; });
  if (class_names != nullptr) class_names->assign(net.class_name().begin(), net.class_name().end());
  std::vector<StoredLayer> layers;
  const auto add = [&](const auto& layer) {
    if (layer.blobs_size() == 0) return;
    layers.push_back({layer.name(), {}});
    at(fmt::format("{}: layer \"{}\"", path, layer.name()), [&] {
      for (const proto::BlobProto& blob : layer.blobs())
        layers.back().blobs.push_back(blobs.open(blob));
    });
  };
  for (const auto& layer : net.layer()) add(layer);
  for (const auto& layer : net.layers()) layer.has_layer() ? add(layer.layer()) : add(layer);
  return layers;
}

SolverStateFile open_solverstate(const std::string& path) {
  SolverStateFile file;
  proto::SolverState& state = file.header;
  BlobsInFile blobs;
  if (is_hdf5_file(path)) {
    state = read_hdf5_state(path);
  } else {
    blobs = open_binary(path, "solver snapshot", state,
                        [&] { return state.has_iter() && state.has_learned_net(); });
  }
  for (auto [from, to] : {std::pair{state.mutable_history(), &file.history},
                          {state.mutable_average(), &file.average}}) {
    for (proto::BlobProto& blob : *from) {
      to->push_back(at(path, [&] { return blobs.open(blob); }));
      proto::BlobProto().Swap(&blob);  // Clearing would keep its memory.
    }
    from->Clear();
  }
  const std::optional<std::uint32_t> stored =
      state.has_checksum() ? std::optional(state.checksum()) : std::nullopt;
  if (stored && *stored != checksum_of(file))
    fail("{}: the file is damaged. Resume from an earlier snapshot.", path);
  return file;
}

SnapshotStamp read_solverstate_stamp(const std::string& path) {
  constexpr Index kFrontBytes = 38;
  const std::string bytes =
      is_hdf5_file(path) ? read_hdf5_header(path) : read_file_part(path, {0, kFrontBytes});
  proto::SolverState front;
  if (!front.ParseFromString(bytes)) return {};
  return {front.run(), front.time(), front.weights_checksum(), front.average_checksum()};
}

void write_snapshot_file(const std::string& path, const proto::NetParameter& model) {
  path.ends_with(".h5") ? write_hdf5(path, model) : write_messages(path, {&model});
}

void write_snapshot_file(const std::string& path, proto::SolverState& state) {
  const proto::SolverState front = front_of(state, checksum_of(state));
  if (path.ends_with(".h5"))
    return write_hdf5(path, state, front.SerializeAsString() + header_of(state));
  write_messages(path, {&front, &state});
}

void stream_snapshot_file(const std::string& path, const NamedWeights& weights) {
  require_parsable_size(path,
                        snapshot_file_bytes(path, weights.outline, weights.gradients.has_value()));
  AtomicFile file(path);
  for_each_part_of_caffemodel(weights,
                              [&](proto::NetParameter& part) { append_message(file, part); });
  file.commit();
}

void stream_snapshot_file(const std::string& path, proto::SolverState header,
                          const NamedWeights& weights,
                          const OptimizerState<LazyTensors>& optimizer) {
  std::uint32_t sum = checksum_of_header(header);
  AtomicFile file(path);
  append_message(file, front_of(header, 0));
  append_message(file, header);
  for_each_part_of_solverstate(weights, optimizer, BlobValues::Read, [&](proto::SolverState& part) {
    const proto::BlobProto& blob = part.history().empty() ? part.average(0) : part.history(0);
    sum = extend_checksum(sum, as_span(blob.data()));
    append_message(file, part);
  });
  require_parsable_size(path, file.size());
  file.overwrite_start(front_of(header, sum).SerializeAsString());
  file.commit();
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
  const std::string front = front_of(outline, checksum_of(outline)).SerializeAsString();
  if (path.ends_with(".h5")) return hdf5_bytes(outline, front + header_of(outline));
  return static_cast<Index>(front.size() + outline.ByteSizeLong()) +
         growth_by_values(outline.history(), 1) + growth_by_values(outline.average(), 1);
}

}  // namespace lockstep::inline formats
