#include "net/weight_file.h"

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/shape.h"
#include "formats/safetensors_snapshots.h"

namespace lockstep::inline net {
namespace {

[[noreturn]] void refuse_shape(const std::string& path, const Shape& stored, const Shape& needed) {
  fail("{} holds weights of {}, but the layer needs {}. Rename the layer to train it from scratch.",
       path, stored, needed);
}

// A layer's blobs end with those of any adapter. A file may have the others, or those, or both.
std::size_t base_blob_count(const std::vector<ParameterUse>& uses,
                            const ParameterTable& parameters) {
  return std::ranges::count_if(uses, [&](const ParameterUse& use) {
    return !parameters.all()[use.parameter].request.is_adapter;
  });
}

void check_fit(const StoredLayer& stored, std::vector<ParameterUse> uses,
               const ParameterTable& parameters, const std::string& path) {
  const std::vector<StoredBlob>& blobs = stored.blobs;
  if (const std::size_t base = base_blob_count(uses, parameters); blobs.size() < uses.size())
    uses.resize(base);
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
    if (!blobs[i].absent && !blobs[i].fits(uses[i].shape))
      refuse_shape(path, blobs[i].tensor.shape, uses[i].shape);
  }
}

}  // namespace

WeightFile::WeightFile(std::string path) : path_(std::move(path)) {
  if (Safetensors::is_named_by(path_)) {
    if (is_solver_state(tensors_.emplace(path_)))
      fail("{} is a snapshot of a solver. Pass it to --snapshot.", path_);
    class_names_ = class_names_in(*tensors_);
    return;
  }
  layers_ = open_caffemodel(path_, &class_names_);
  is_read_.resize(layers_.size());
  std::map<std::string, int> namesakes;
  for (std::size_t i = 0; i < layers_.size(); ++i)
    places_[{layers_[i].name, namesakes[layers_[i].name]++}] = i;
}

WeightFile::Blobs WeightFile::open_tensors(const LayerKey& key, const proto::LayerParameter& config,
                                           const ParameterTable& parameters) {
  const std::vector<ParameterUse>& uses = parameters.of_layer(parameters.layers().at(key));
  const auto base = static_cast<int>(base_blob_count(uses, parameters));
  Blobs blobs(uses.size());
  struct Group {
    bool is_found = false;
    std::vector<std::string> missing;
  };
  std::array<Group, 2> groups;  // The base and the adapter.
  for (int i = 0; i <= std::ssize(uses); ++i) {
    const std::vector<std::string> names = tensor_names(key, config, i);
    const auto name =
        std::ranges::find_if(names, [&](const auto& own) { return tensors_->contains(own); });
    if (i == std::ssize(uses)) {
      if (name == names.end()) break;
      fail("{} has \"{}\" too, but the layer has only {}. Check bias_term.", path_, *name,
           counted(i, "blob"));
    }
    Group& group = groups[i < base ? 0 : 1];
    if (name == names.end()) {
      group.missing.push_back(names.front());
      continue;
    }
    group.is_found = true;
    blobs[i] = tensors_->open(*name);
    read_tensors_.insert(*name);
  }
  if (std::ranges::none_of(groups, &Group::is_found)) return {};
  for (const auto& [is_found, missing] : groups) {
    if (!is_found || missing.empty()) continue;
    fail(
        "{} has some of its blobs, but not \"{}\". Check bias_term, or name each blob's tensor in "
        "a param block.",
        path_, fmt::join(missing, "\" and \""));
  }
  for (int i = 0; i < std::ssize(uses); ++i) {
    if (!blobs[i]) continue;
    const Shape stored = std::exchange(blobs[i]->shape, uses[i].shape);
    const bool takes_any_shape =
        i < config.param_size() && config.param(i).share_mode() == proto::ParamSpec::PERMISSIVE;
    if (takes_any_shape ? stored.count() != uses[i].shape.count()
                        : squeezed(stored) != squeezed(uses[i].shape))
      refuse_shape(path_, stored, uses[i].shape);
  }
  return blobs;
}

WeightFile::Blobs WeightFile::open_caffe_layer(int index, const ParameterTable& parameters) {
  const auto place = places_.find(parameters.key_of(index));
  if (place == places_.end()) return {};
  is_read_[place->second] = true;
  const StoredLayer& stored = layers_[place->second];
  const std::vector<ParameterUse>& uses = parameters.of_layer(index);
  check_fit(stored, uses, parameters, path_);
  Blobs blobs(uses.size());
  for (std::size_t i = 0; i < stored.blobs.size(); ++i) {
    if (!stored.blobs[i].absent) blobs[i] = {uses[i].shape, stored.blobs[i].source()};
  }
  return blobs;
}

WeightFile::Blobs WeightFile::open(int index, const LayerDescription& layer,
                                   const ParameterTable& parameters) {
  return at(layer.place(), [&] {
    return tensors_ ? open_tensors(parameters.key_of(index), layer.config, parameters)
                    : open_caffe_layer(index, parameters);
  });
}

void WeightFile::require_settings_for_weights(const NetDescription& net,
                                              const ParameterTable& parameters) const {
  std::set<std::string> with_weights;
  for (int i = 0; i < std::ssize(net.layers); ++i) {
    if (!parameters.of_layer(i).empty()) with_weights.insert(net.layers[i].config.name());
  }
  const auto is_stored = [&](const std::string& tensor) { return tensors_->contains(tensor); };
  for (const LayerDescription& layer : net.layers) {
    const char* const setting = traits_of(layer.config).setting_for_weights;
    if (setting == nullptr || with_weights.contains(layer.config.name())) continue;
    const LayerKey key{layer.config.name(), 0};
    if (tensors_ ? std::ranges::any_of(tensor_names(key, layer.config, 0), is_stored)
                 : places_.contains(key)) {
      fail(
          "{}: {} holds weights for it, but the layer has none as it is written. Add `{}` with the "
          "settings that it was trained with, or rename the layer to do without them.",
          layer.place(), path_, setting);
    }
  }
}

std::vector<std::string> WeightFile::unread() const {
  std::vector<std::string> names = tensors_ ? tensors_->names() : std::vector<std::string>();
  // PyTorch's batch norms count their batches, which no layer needs.
  std::erase_if(names, [&](const std::string& name) {
    return read_tensors_.contains(name) || name.ends_with(".num_batches_tracked");
  });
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
