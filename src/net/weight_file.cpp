#include "net/weight_file.h"

#include <fmt/ranges.h>

#include "core/error.h"

namespace lockstep::inline net {
namespace {

void check_fit(const StoredLayer& stored, const std::vector<ParameterUse>& uses,
               const ParameterStore& parameters, const std::string& path) {
  const std::vector<StoredBlob>& blobs = stored.blobs;
  bool is_whole = stored.may_end_early ? blobs.size() <= uses.size() : blobs.size() == uses.size();
  for (std::size_t i = 0; i < uses.size(); ++i) {
    const bool is_shared = !parameters.all()[uses[i].parameter].spec.name().empty();
    if (i >= blobs.size() || blobs[i].absent) is_whole &= is_shared;
  }
  if (!is_whole) {
    fail(
        "{} holds {} for it, but the layer needs {}. Check bias_term, or rename the layer to train "
        "it from scratch.",
        path, counted(std::ssize(blobs), "blob"), uses.size());
  }
  for (std::size_t i = 0; i < blobs.size(); ++i) {
    if (blobs[i].absent || blobs[i].fits(uses[i].shape)) continue;
    fail(
        "{} holds weights of {}, but the layer needs {}. Rename the layer to train it from "
        "scratch.",
        path, blobs[i].tensor.shape, uses[i].shape);
  }
}

std::vector<Index> without_ones(const Shape& shape) {
  std::vector<Index> extents = shape.extents();
  std::erase(extents, 1);
  return extents;
}

}  // namespace

std::vector<std::string> tensor_names(const LayerKey& key, const proto::LayerParameter& config,
                                      int blob) {
  constexpr std::array kPyTorchNames{"weight", "bias", "running_mean", "running_var"};
  std::vector<std::string> names;
  if (blob < config.param_size() && !config.param(blob).name().empty())
    names.push_back(config.param(blob).name());
  if (key.second > 0) return names;  // The others are those of an earlier layer of this name.
  // Caffe's BatchNorm has its statistics first.
  if (blob < std::ssize(kPyTorchNames) && config.type() != "BatchNorm")
    names.push_back(config.name() + '.' + kPyTorchNames[blob]);
  names.push_back(fmt::format("{}.{}", config.name(), blob));
  return names;
}

WeightFile::WeightFile(std::string path) : path_(std::move(path)) {
  if (Safetensors::is_named_by(path_)) {
    class_names_ = tensors_.emplace(path_).class_names();
    return;
  }
  layers_ = read_caffemodel(path_, &class_names_);
  is_read_.resize(layers_.size());
  std::map<std::string, int> namesakes;
  for (std::size_t i = 0; i < layers_.size(); ++i)
    places_[{layers_[i].name, namesakes[layers_[i].name]++}] = i;
}

std::optional<StoredLayer> WeightFile::tensors_of(const LayerKey& key,
                                                  const proto::LayerParameter& config,
                                                  const std::vector<ParameterUse>& uses) {
  StoredLayer stored;
  std::vector<std::string> missing;
  for (int i = 0; i <= std::ssize(uses); ++i) {
    const std::vector<std::string> names = tensor_names(key, config, i);
    const auto name =
        std::ranges::find_if(names, [&](const auto& own) { return tensors_->contains(own); });
    if (i == std::ssize(uses)) {
      if (name == names.end()) break;
      fail("{} has \"{}\" too, but the layer has only {}. Check bias_term.", path_, *name,
           counted(i, "blob"));
    }
    if (name == names.end()) {
      missing.push_back(names.empty() ? fmt::format("blob {}", i) : names.front());
      continue;
    }
    Tensor tensor = tensors_->read(*name);
    const bool takes_any_shape =
        i < config.param_size() && config.param(i).share_mode() == proto::ParamSpec::PERMISSIVE;
    if (takes_any_shape ? tensor.shape.count() == uses[i].shape.count()
                        : without_ones(tensor.shape) == without_ones(uses[i].shape))
      tensor.shape = uses[i].shape;
    stored.blobs.push_back({std::move(tensor)});
    read_tensors_.insert(*name);
  }
  if (stored.blobs.empty()) return std::nullopt;
  if (!missing.empty()) {
    fail(
        "{} has some of its blobs, but not \"{}\". Check bias_term, or name each blob's tensor in "
        "a param block.",
        path_, fmt::join(missing, "\" and \""));
  }
  return stored;
}

const std::vector<StoredBlob>& WeightFile::read(int index, const LayerDescription& layer,
                                                const ParameterStore& parameters) {
  return at(layer.place(), [&]() -> const std::vector<StoredBlob>& {
    const LayerKey& key = parameters.key_of(index);
    const std::vector<ParameterUse>& uses = parameters.of_layer(index);
    last_read_ = {};
    StoredLayer* stored = nullptr;
    if (tensors_) {
      if (auto found = tensors_of(key, layer.config, uses))
        stored = &(last_read_ = std::move(*found));
    } else if (const auto place = places_.find(key); place != places_.end()) {
      stored = &layers_[place->second];
      is_read_[place->second] = true;
    }
    if (stored == nullptr) return last_read_.blobs;
    check_fit(*stored, uses, parameters, path_);
    stored->blobs.resize(uses.size(), {.absent = true});
    return stored->blobs;
  });
}

std::vector<std::string> WeightFile::unread() const {
  std::vector<std::string> names = tensors_ ? tensors_->names() : std::vector<std::string>();
  std::erase_if(names, [&](const std::string& name) { return read_tensors_.contains(name); });
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    if (!is_read_[i]) names.push_back(layers_[i].name);
  }
  return names;
}

std::uint32_t weights_checksum(const std::string& path) {
  if (!Safetensors::is_named_by(path)) return file_checksum(path, "weights file");
  std::uint32_t checksum = 0;
  const Safetensors tensors(path);
  for (const std::filesystem::path& file : tensors.files())
    read_pieces(file, "weights file",
                [&](std::string_view piece) { checksum = extend_checksum(checksum, piece); });
  return checksum;
}

}  // namespace lockstep::inline net
