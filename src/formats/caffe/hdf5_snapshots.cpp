#include "formats/caffe/hdf5_snapshots.h"

#include <charconv>
#include <map>
#include <set>

#include "core/error.h"
#include "formats/class_list.h"
#include "formats/hdf5.h"

namespace lockstep::inline formats {

// The blobs lie under data/<layer>/<number>.
std::vector<StoredLayer> read_hdf5_weights(const std::string& path,
                                           std::vector<std::string>* class_names) {
  constexpr std::string_view kGroup = "data/";
  constexpr std::size_t kMostBlobs = 1000;
  const Hdf5File file(path);
  std::map<std::string, std::vector<StoredBlob>> layers;
  for (const std::string& name : file.datasets()) {
    if (name == "learned_net") fail("{} is a snapshot of a solver. Pass it to --snapshot.", path);
    if (name == "class_names" && class_names != nullptr) {
      const std::vector<Index> bytes = file.read_integers(name);
      *class_names = unpack_class_names({bytes.begin(), bytes.end()});
    }
    const std::size_t slash = name.rfind('/');
    std::size_t number = kMostBlobs;
    std::from_chars(name.data() + slash + 1, name.data() + name.size(), number);
    if (!name.starts_with(kGroup) || slash < kGroup.size() || number >= kMostBlobs) continue;
    std::vector<StoredBlob>& blobs = layers[name.substr(kGroup.size(), slash - kGroup.size())];
    blobs.resize(std::max(blobs.size(), number + 1), {.absent = true});
    blobs[number] = {file.read(name)};
  }
  std::vector<StoredLayer> result;
  for (auto& [name, blobs] : layers) result.push_back({name, std::move(blobs), true});
  return result;
}

std::string read_hdf5_header(const std::string& path) {
  const std::vector<Index> bytes = Hdf5File(path).read_integers("lockstep");
  return {bytes.begin(), bytes.end()};
}

proto::SolverState read_hdf5_state(const std::string& path) {
  const Hdf5File file(path);
  const std::vector<std::string> listed = file.datasets();
  const std::set names(listed.begin(), listed.end());
  if (!names.contains("learned_net"))
    fail("{} is not a solver snapshot. Pass weights to --weights.", path);
  const auto number = [&](const std::string& name) {
    const std::vector<Index> values = file.read_integers(name);
    if (values.size() != 1)
      fail("{}: {} is not one number. Resume from an earlier snapshot.", path, name);
    return values[0];
  };
  proto::SolverState state;
  state.set_learned_net(file.read_text("learned_net"));
  state.set_iter(static_cast<int>(number("iter")));
  state.set_current_step(static_cast<int>(number("current_step")));
  if (names.contains("lockstep") && !state.ParseFromString(read_hdf5_header(path)))
    fail("{} is damaged. Resume from an earlier snapshot.", path);
  for (auto [group, blobs] :
       {std::pair{"history", state.mutable_history()}, {"average", state.mutable_average()}}) {
    for (std::string name; names.contains(name = fmt::format("{}/{}", group, blobs->size()));) {
      proto::BlobProto& blob = *blobs->Add() = outline_blob(file.shape(name));
      blob.mutable_data()->Resize(file.checked_count(name), 0);
      file.read(name, blob.mutable_data()->mutable_data());
    }
  }
  return state;
}

namespace {

void add_weights(Hdf5File& file, const proto::NetParameter& model, bool with_diff) {
  file.add_group("data");
  const std::string classes =
      pack_class_names({model.class_name().begin(), model.class_name().end()});
  if (!classes.empty()) file.write_bytes("class_names", classes);
  for (const proto::LayerParameter& layer : model.layer()) {
    for (int i = 0; const proto::BlobProto& blob : layer.blobs()) {
      const std::string name = fmt::format("{}/{}", layer.name(), i++);
      const Shape shape = to_shape(blob.shape());
      file.write_view("data/" + name, shape, as_span(blob.data()));
      if (with_diff || !blob.diff().empty())
        file.write_view("diff/" + name, shape, as_span(blob.diff()));
    }
  }
}

void add_state(Hdf5File& file, const proto::SolverState& state, const std::string& header) {
  file.write_text("learned_net", state.learned_net());
  file.write_integers("iter", {state.iter()});
  file.write_integers("current_step", {state.current_step()});
  file.write_bytes("lockstep", header);
  for (auto [group, blobs] :
       {std::pair{"history", &state.history()}, {"average", &state.average()}}) {
    file.add_group(group);
    for (int i = 0; const proto::BlobProto& blob : *blobs)
      file.write_view(fmt::format("{}/{}", group, i++), to_shape(blob.shape()),
                      as_span(blob.data()));
  }
}

}  // namespace

void write_hdf5(const std::string& path, const proto::NetParameter& model) {
  Hdf5File file;
  add_weights(file, model, false);
  file.save(path);
}

void write_hdf5(const std::string& path, const proto::SolverState& state,
                const std::string& header) {
  Hdf5File file;
  add_state(file, state, header);
  file.save(path);
}

Index hdf5_bytes(const proto::NetParameter& model, bool with_diff) {
  Hdf5File file;
  add_weights(file, model, with_diff);
  return file.size();
}

Index hdf5_bytes(const proto::SolverState& state, const std::string& header) {
  Hdf5File file;
  add_state(file, state, header);
  return file.size();
}

}  // namespace lockstep::inline formats
