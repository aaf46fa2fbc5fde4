#include "formats/safetensors_snapshots.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "core/error.h"
#include "formats/class_list.h"

namespace lockstep::inline formats {
namespace {

// Metadata can only be text, so these keys hold JSON lists. The first has the class names for any
// reader. The second has their exact bytes, and is there only if some name is not UTF-8.
constexpr const char* kClassNamesKey = "lockstep.class_names";
constexpr const char* kClassBytesKey = "lockstep.class_name_bytes";
constexpr const char* kStampKey = "lockstep.stamp";

constexpr const char* kHeaderArray = "state";
constexpr const char* kAveragePrefix = "average/";

std::string history_prefix(std::size_t which) { return fmt::format("history/{}/", which); }

void add_under(const std::string& prefix, const LazyTensors& tensors, SafetensorsContents& file) {
  for (const auto& [name, tensor] : tensors) file.tensors[prefix + name] = tensor;
}

StoredTensors open_under(const std::string& prefix, const Safetensors& file) {
  StoredTensors tensors;
  for (const std::string& name : file.names()) {
    if (name.starts_with(prefix)) tensors[name.substr(prefix.size())] = file.open(name);
  }
  return tensors;
}

void add_class_names(const std::vector<std::string>& names, SafetensorsMetadata& metadata) {
  if (names.empty()) return;
  const nlohmann::json list = names;
  metadata[kClassNamesKey] = list.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (nlohmann::json::parse(metadata[kClassNamesKey]) == list) return;
  const std::string packed = pack_class_names(names);
  metadata[kClassBytesKey] =
      nlohmann::json(std::vector<std::uint8_t>(packed.begin(), packed.end())).dump();
}

}  // namespace

SafetensorsContents to_safetensors(const NamedWeights& weights) {
  // Hugging Face's loaders ask for the format, which tells them that arrays lie as in PyTorch.
  SafetensorsContents file{.metadata = {{"format", "pt"}}, .tensors = weights.values};
  const auto& classes = weights.outline.class_name();
  add_class_names({classes.begin(), classes.end()}, file.metadata);
  if (weights.gradients) add_under("diff/", *weights.gradients, file);
  return file;
}

SafetensorsContents to_safetensors(const proto::SolverState& header,
                                   const OptimizerState<LazyTensors>& optimizer) {
  SafetensorsContents file{.ends_with_checksum = true};
  file.metadata[kStampKey] =
      fmt::format("{:016x} {:016x} {:08x} {:08x}", header.run(), header.time(),
                  header.weights_checksum(), header.average_checksum());
  file.byte_arrays[kHeaderArray] = header.SerializeAsString();
  for (std::size_t i = 0; i < optimizer.histories.size(); ++i)
    add_under(history_prefix(i), optimizer.histories[i], file);
  if (optimizer.average) add_under(kAveragePrefix, *optimizer.average, file);
  return file;
}

std::vector<std::string> class_names_in(const Safetensors& weights) {
  const SafetensorsMetadata& metadata = weights.metadata();
  try {
    if (metadata.contains(kClassBytesKey)) {
      const std::vector<std::uint8_t> bytes = nlohmann::json::parse(metadata.at(kClassBytesKey));
      return unpack_class_names({bytes.begin(), bytes.end()});
    }
    if (!metadata.contains(kClassNamesKey)) return {};
    return nlohmann::json::parse(metadata.at(kClassNamesKey));
  } catch (const nlohmann::json::exception& error) {
    fail("{} has damaged class names: {}. Fetch it again.", weights.files().front().string(),
         error.what());
  }
}

bool is_solver_state(const Safetensors& file) {
  return file.metadata().contains(kStampKey) && file.contains(kHeaderArray);
}

SnapshotStamp read_safetensors_stamp(const std::string& path) {
  std::istringstream text(Safetensors::read_metadata(path)[kStampKey]);
  SnapshotStamp stamp;
  text >> std::hex >> stamp.run >> stamp.time >> stamp.weights_checksum >> stamp.average_checksum;
  if (!text) fail("{} has no stamp.", path);
  return stamp;
}

proto::SolverState read_safetensors_header(const std::string& path) {
  const Safetensors file(path);
  if (!is_solver_state(file)) {
    fail(
        "{} is not a solver snapshot. Pass weights to --weights; --snapshot takes the "
        ".solverstate.safetensors.",
        path);
  }
  proto::SolverState header;
  if (!has_right_checksum(path) || !header.ParseFromString(file.read_bytes(kHeaderArray)))
    fail("{}: the file is damaged. Resume from an earlier snapshot.", path);
  return header;
}

OptimizerState<StoredTensors> open_safetensors_state(const std::string& path, int histories) {
  const Safetensors file(path);
  OptimizerState<StoredTensors> state{.average = open_under(kAveragePrefix, file)};
  for (int i = 0; i < histories; ++i)
    state.histories.push_back(open_under(history_prefix(i), file));
  return state;
}

}  // namespace lockstep::inline formats
