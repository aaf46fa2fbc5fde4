// A file is the length of a JSON header as 8 bytes, that header, and the arrays that it locates.
#include "formats/safetensors.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "formats/caffe/blob.h"
#include "formats/text_file.h"
#include "io/atomic_file.h"
#include "kernels/typed_pointer.h"

namespace lockstep::inline formats {
namespace {

namespace fs = std::filesystem;

constexpr Index kMostHeaderBytes = 100'000'000;  // The format's own limit.
// The format allows only strings as metadata, so this one holds a JSON list as text.
constexpr const char* kClassNamesKey = "lockstep.class_names";

// JSON must be UTF-8, and names that come from folders need not be.
std::string json_text(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

fs::path file_of_folder(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  fail(
      "{} is a folder without model.safetensors or model.safetensors.index.json. Name the weights "
      "file.",
      folder.string());
}

std::set<std::string> shard_names(const fs::path& index) {
  const std::string text = read_text_file(index, "index of safetensors files");
  try {
    std::set<std::string> names;
    const auto json = nlohmann::json::parse(text);
    for (const auto& name : json.at("weight_map")) names.insert(name.get<std::string>());
    return names;
  } catch (const nlohmann::json::exception& error) {
    fail("{} is no index of safetensors files ({}). Fetch it again.", index.string(), error.what());
  }
}

}  // namespace

bool Safetensors::is_named_by(const fs::path& path) {
  std::error_code unreadable;
  return lower_case(path.extension()) == ".safetensors" || path.string().ends_with(".index.json") ||
         fs::is_directory(path, unreadable);
}

Safetensors::Safetensors(const fs::path& path) {
  const fs::path file = fs::is_directory(path) ? file_of_folder(path) : path;
  if (file.extension() != ".json") {
    add_file(file);
    return;
  }
  for (const std::string& name : shard_names(file)) add_file(file.parent_path() / name);
}

void Safetensors::add_file(const fs::path& path) {
  std::error_code problem;
  const auto size = static_cast<Index>(fs::file_size(path, problem));
  if (problem)
    fail("cannot read the weights file {}: {}. {}", path.string(), problem.message(),
         path_remedy(path));
  const auto refuse = [&](std::string_view why) {
    fail(
        "{} is damaged, or no safetensors file: {}. Fetch it again, with Git LFS if it is from a "
        "repository.",
        path.string(), why);
  };

  Index header_bytes = -1;
  constexpr Index kPrefix = sizeof header_bytes;
  if (size >= kPrefix)
    std::memcpy(&header_bytes, read_file_part(path, {0, kPrefix}).data(), kPrefix);
  if (header_bytes < 0 || header_bytes > std::min(size - kPrefix, kMostHeaderBytes))
    refuse("it has no whole header");
  const Index start = kPrefix + header_bytes;
  try {
    const auto header = nlohmann::json::parse(read_file_part(path, {kPrefix, header_bytes}));
    for (const auto& [name, fields] : header.items()) {
      if (name == "__metadata__") {
        if (fields.contains(kClassNamesKey))
          nlohmann::json::parse(fields.at(kClassNamesKey).get<std::string>()).get_to(class_names_);
        continue;
      }
      const auto [first, end] = fields.at("data_offsets").get<std::array<Index, 2>>();
      if (first < 0 || end < first || end > size - start)
        refuse(fmt::format("it ends before \"{}\" does", name));
      const auto extents = fields.at("shape").get<std::vector<Index>>();
      entries_[name] = {files_.size(),
                        fields.at("dtype").get<std::string>(),
                        at(path.string(), [&] { return Shape(extents); }),
                        {start + first, end - first}};
    }
  } catch (const nlohmann::json::exception& error) {
    refuse(error.what());
  }
  files_.push_back(path);
}

std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

Tensor Safetensors::read(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  const fs::path& path = files_[entry.file];
  const auto as = [&]<class Stored>(Stored, const auto& convert) -> Tensor {
    if (entry.place.bytes != entry.shape.count() * Index{sizeof(Stored)})
      fail("{} is damaged: \"{}\" is {}, but has {}. Fetch it again.", path.string(), name,
           entry.shape, counted(entry.place.bytes, "byte"));
    return {entry.shape, unpacked<Stored>(read_file_part(path, entry.place), convert)};
  };
  if (entry.type == "F32") return as(float(), std::identity());
  if (entry.type == "F64") return as(double(), std::identity());
  if (entry.type == "F16") return as(std::uint16_t(), Float16::widen);
  if (entry.type == "BF16") return as(std::uint16_t(), BFloat16::widen);
  fail("{}: \"{}\" holds numbers of the type {}. Use weights of F32, F16 or BF16.", path.string(),
       name, entry.type);
}

void write_safetensors(const fs::path& path, const std::map<std::string, LazyTensor>& tensors,
                       const std::vector<std::string>& class_names) {
  // Hugging Face's loaders ask for the format, which tells them that arrays lie as in PyTorch.
  nlohmann::json fields;
  fields["__metadata__"]["format"] = "pt";
  if (!class_names.empty()) fields["__metadata__"][kClassNamesKey] = json_text(class_names);
  Index end = 0;
  for (const auto& [name, tensor] : tensors) {
    const Index first = std::exchange(end, end + tensor.shape.count() * Index{sizeof(float)});
    fields[name] = {
        {"dtype", "F32"}, {"shape", tensor.shape.extents()}, {"data_offsets", {first, end}}};
  }
  std::string header = json_text(fields);
  const Index header_bytes = round_up(std::ssize(header), sizeof(Index));  // Aligns the arrays.
  header.resize(header_bytes, ' ');

  AtomicFile file(path);
  file.append({reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes});
  file.append(header);
  for (const auto& [name, tensor] : tensors) {
    const std::vector<float> values = tensor.read().values;
    file.append({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
  file.commit();
}

}  // namespace lockstep::inline formats
