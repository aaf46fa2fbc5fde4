// A file is the length of a JSON header as 8 bytes, that header, and the arrays that it locates.
#include "formats/safetensors.h"

#include <array>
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
constexpr Index kLengthBytes = sizeof(Index);

std::string_view bytes_of(const auto& number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

bool is_utf8(const std::string& text) {
  using Handler = nlohmann::json::error_handler_t;
  const nlohmann::json json = text;
  return json.dump(-1, ' ', false, Handler::ignore) == json.dump(-1, ' ', false, Handler::replace);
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

[[noreturn]] void refuse_file(const fs::path& path, std::string_view why) {
  fail(
      "{} is damaged, or no safetensors file: {}. Fetch it again, with Git LFS if it is from a "
      "repository.",
      path.string(), why);
}

struct Header {
  nlohmann::json fields;
  SafetensorsMetadata metadata;
  FilePart arrays;  // The rest of the file.
};

Header read_header(const fs::path& path) {
  std::error_code problem;
  const auto size = static_cast<Index>(fs::file_size(path, problem));
  if (problem)
    fail("cannot read the file {}: {}. {}", path.string(), problem.message(), path_remedy(path));
  Index length = -1;
  if (size >= kLengthBytes)
    std::memcpy(&length, read_file_part(path, {0, kLengthBytes}).data(), kLengthBytes);
  if (length < 0 || length > std::min(size - kLengthBytes, kMostHeaderBytes))
    refuse_file(path, "it has no whole header");

  Header header{.arrays = {kLengthBytes + length, size - kLengthBytes - length}};
  try {
    header.fields = nlohmann::json::parse(read_file_part(path, {kLengthBytes, length}));
    for (const auto& [key, value] : header.fields[kSafetensorsMetadataKey].items()) {
      if (value.is_string()) header.metadata[key] = value;
    }
    header.fields.erase(kSafetensorsMetadataKey);
  } catch (const nlohmann::json::exception& error) {
    refuse_file(path, error.what());
  }
  return header;
}

// Everything that precedes the arrays, and how many bytes those take.
std::pair<std::string, Index> make_header(const SafetensorsContents& contents) {
  nlohmann::json fields{{kSafetensorsMetadataKey, contents.metadata}};
  Index end = 0;
  const auto add = [&](const std::string& name, const char* type, const Shape& shape, Index width) {
    const Index first = std::exchange(end, end + shape.count() * width);
    fields[name] = {{"dtype", type}, {"shape", shape.extents()}, {"data_offsets", {first, end}}};
  };
  for (const auto& [name, tensor] : contents.tensors) add(name, "F32", tensor.shape, sizeof(float));
  for (const auto& [name, bytes] : contents.byte_arrays) add(name, "U8", {std::ssize(bytes)}, 1);
  if (contents.ends_with_checksum) add("checksum", "U8", {Index{sizeof(std::uint32_t)}}, 1);

  std::string text = fields.dump();
  const Index length = round_up(std::ssize(text), kLengthBytes);  // Aligns the arrays.
  text.resize(length, ' ');
  return {std::string(bytes_of(length)) + text, end};
}

}  // namespace

std::string safetensors_name(std::string name) {
  if (is_utf8(name)) return name;
  std::string escaped;
  for (const unsigned char byte : name)
    escaped += byte > 127 ? fmt::format("%{:02X}", byte) : std::string(1, static_cast<char>(byte));
  return escaped;
}

SafetensorsMetadata Safetensors::read_metadata(const fs::path& path) {
  return read_header(path).metadata;
}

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
  Header header = read_header(path);
  try {
    for (const auto& [name, fields] : header.fields.items()) {
      const auto [first, end] = fields.at("data_offsets").get<std::array<Index, 2>>();
      if (first < 0 || end < first || end > header.arrays.bytes)
        refuse_file(path, fmt::format("it ends before \"{}\" does", name));
      const auto extents = fields.at("shape").get<std::vector<Index>>();
      entries_[name] = {files_.size(),
                        fields.at("dtype").get<std::string>(),
                        at(path.string(), [&] { return Shape(extents); }),
                        {header.arrays.offset + first, end - first}};
    }
  } catch (const nlohmann::json::exception& error) {
    refuse_file(path, error.what());
  }
  metadata_.merge(header.metadata);
  files_.push_back(path);
  opened_.push_back(std::make_shared<RandomAccessFile>(path));
}

std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

StoredTensor Safetensors::open(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  const fs::path& path = files_[entry.file];
  const auto as = [&]<class Stored>(Stored, auto widen, DataType type) -> StoredTensor {
    constexpr Index kWidth = sizeof(Stored);
    if (entry.place.bytes != entry.shape.count() * kWidth)
      fail("{} is damaged: \"{}\" is {}, but has {}. Fetch it again.", path.string(), name,
           entry.shape, counted(entry.place.bytes, "byte"));
    return {entry.shape,
            [file = opened_[entry.file], start = entry.place.offset, widen](
                Index first, std::span<float> values) {
              std::string bytes(values.size() * kWidth, '\0');
              file->read(start + first * kWidth, bytes);
              unpack<Stored>(bytes, widen, values);
            },
            type};
  };
  if (entry.type == "F32") return as(float(), std::identity(), DataType::Float32);
  if (entry.type == "F64") return as(double(), std::identity(), DataType::Float64);
  if (entry.type == "F16") return as(std::uint16_t(), Float16::widen, DataType::Float16);
  if (entry.type == "BF16") return as(std::uint16_t(), BFloat16::widen, DataType::BFloat16);
  fail("{}: \"{}\" holds numbers of the type {}. Use weights of F32, F16 or BF16.", path.string(),
       name, entry.type);
}

std::string Safetensors::read_bytes(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  return read_file_part(files_[entry.file], entry.place);
}

Index SafetensorsContents::bytes() const {
  const auto [header, array_bytes] = make_header(*this);
  return std::ssize(header) + array_bytes;
}

void SafetensorsContents::write(const fs::path& path) const {
  AtomicFile file(path);
  std::uint32_t checksum = 0;
  const auto append = [&](std::string_view bytes) {
    if (ends_with_checksum) checksum = extend_checksum(checksum, bytes);
    file.append(bytes);
  };
  append(make_header(*this).first);
  for (const auto& [name, tensor] : tensors) {
    tensor.read([&](Index /*first*/, std::span<const float> values) {
      append({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    });
  }
  for (const auto& [name, bytes] : byte_arrays) append(bytes);
  if (ends_with_checksum) file.append(bytes_of(checksum));
  file.commit();
}

bool has_right_checksum(const fs::path& path) {
  // The CRC-32 of any bytes that end with their own CRC-32.
  constexpr std::uint32_t kResidue = 0x2144DF1C;
  return file_checksum(path, "file") == kResidue;
}

}  // namespace lockstep::inline formats
