#include "net/weights.h"

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/text.h"
#include "distributed/agreement.h"
#include "formats/caffe/hdf5_snapshots.h"
#include "formats/caffe/positional_blobs.h"
#include "formats/safetensors_snapshots.h"
#include "net/class_names.h"
#include "net/parameter_names.h"
#include "net/weight_checks.h"
#include "net/weight_file.h"

namespace lockstep::inline net {
namespace {

constexpr const char* kNotFinite =
    ": its weights are no longer finite, so no snapshot is written. Lower base_lr, or set "
    "clip_gradients.";

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kFew = 4;
  if (names.empty()) return "none";
  const std::span few(names.data(), std::min(kFew, names.size()));
  return fmt::format("{}{}", fmt::join(few, ", "), names.size() > kFew ? ", ..." : "");
}

bool shares_all_blobs(const ParameterStore& parameters, int layer) {
  return std::ranges::all_of(parameters.of_layer(layer), [&](const ParameterUse& use) {
    return parameters.all()[use.parameter].is_shared;
  });
}

// The classifier is the last layer with weights, not counting any whose filler is all that it
// needs.
bool includes_classifier(const Net& net, const std::function<bool(int layer)>& includes) {
  for (int layer = static_cast<int>(net.description().layers.size()) - 1; layer >= 0; --layer) {
    if (net.parameters().of_layer(layer).empty()) continue;
    if (includes(layer)) return true;
    if (!has_fixed_filler(net.parameters().table(), layer, 0)) return false;
  }
  return false;
}

void save_safetensors(const std::string& path, const Net& net) {
  if (const std::string problem = name_unfit_for_safetensors(net); !problem.empty())
    throw Error(problem);
  to_safetensors(named_weights(net)).write(path);
}

// A .caffemodel with one of these extensions would be mistaken for a file of that format.
void refuse_foreign_extension(const std::string& path, const std::string& extension) {
  constexpr std::array kForeign{".onnx", ".pt",  ".pth",      ".ckpt",       ".npy",
                                ".npz",  ".pkl", ".gguf",     ".keras",      ".tflite",
                                ".json", ".txt", ".prototxt", ".solverstate"};
  if (std::ranges::count(kForeign, extension) == 0) return;
  fail("{}: weights cannot be saved as {}. Name a .caffemodel, .safetensors or .h5 file.{}", path,
       extension, extension == ".onnx" ? " lockstep.onnx can then export it." : "");
}

std::string extension_of_weights(const std::string& path) {
  return lower_case(std::filesystem::path(path).extension());
}

}  // namespace

LoadedLayers load_weights(const std::string& path, const std::vector<Net*>& nets) {
  WeightFile file(path);
  LoadedLayers result;
  // Every layer is checked before any is loaded.
  struct Match {
    ParameterStore& parameters;
    int layer;
    std::vector<std::optional<StoredTensor>> blobs;
  };
  std::vector<Match> matches;
  std::set<LayerKey> loaded;
  std::set<int> set;  // The first net's parameters that get values, perhaps through another layer.
  for (Net* net : nets) {
    ParameterStore& parameters = net->parameters();
    file.require_settings_for_weights(net->description(), parameters.table());
    for (int i = 0; i < std::ssize(net->description().layers); ++i) {
      if (parameters.of_layer(i).empty()) continue;
      if (net != nets.front() && shares_all_blobs(parameters, i)) continue;
      const auto blobs = file.open(i, net->description().layers[i], parameters.table());
      if (blobs.empty()) continue;
      matches.push_back({parameters, i, blobs});
      if (loaded.insert(parameters.key_of(i)).second)
        result.loaded.push_back(parameters.key_of(i).first);
      for (std::size_t k = 0; net == nets.front() && k < blobs.size(); ++k) {
        if (blobs[k]) set.insert(parameters.of_layer(i)[k].parameter);
      }
    }
  }
  result.unused = file.unread();
  for (const auto& [key, layer] : nets.front()->parameters().layers()) {
    const auto is_unset = [&](const ParameterUse& use) {
      const Parameter& own = nets.front()->parameters().all()[use.parameter];
      return !set.contains(use.parameter) && !own.is_base && !own.request.is_adapter;
    };
    if (std::ranges::any_of(nets.front()->parameters().of_layer(layer), is_unset))
      result.missing.push_back(key.first);
  }
  if (matches.empty() && !(result.missing.empty() && result.unused.empty())) {
    fail(
        "{} has weights for no layer of {}. Layers match by name: the file has {}, and the net "
        "has {}. Use this net's weights, or rename its layers.",
        path, nets.front()->description().file, first_few(result.unused),
        first_few(result.missing));
  }
  for (const auto& [parameters, layer, blobs] : matches) {
    for (std::size_t k = 0; k < blobs.size(); ++k) {
      if (blobs[k]) parameters.load(parameters.of_layer(layer)[k], blobs[k]->source);
    }
  }
  Net& first = *nets.front();
  const auto is_loaded = [&](int layer) {
    return loaded.contains(first.parameters().key_of(layer));
  };
  if (includes_classifier(first, is_loaded)) inherit_classes(first, file.class_names());
  return result;
}

void share_weights(Net& net, const Net& owner) {
  const Executor& own = net.executor();
  if (own.precision() != owner.executor().precision() ||
      own.device().description() != owner.executor().device().description())
    fail("nets that share weights need the same device and precision. Use copy_from.");
  net.share_weights(owner.parameters());
  const auto is_shared = [&](int layer) {
    return owner.parameters().layers().contains(net.parameters().key_of(layer));
  };
  if (includes_classifier(net, is_shared)) inherit_classes(net, class_names(owner));
}

void require_same_weights(ProcessGroup& world, const std::string& path) {
  if (world.size() == 1) return;
  require_agreement(world, {{path, fmt::format("the checksum {:08x}", weights_checksum(path))}});
}

NamedWeights named_weights(const Net& net, bool with_gradients) {
  const ParameterStore& store = net.parameters();
  const NetDescription& description = net.description();
  NamedWeights weights;
  weights.outline.set_name(description.options.name());
  for (const std::string& name : class_names(net)) weights.outline.add_class_name(name);
  for (const LayerDescription& layer : description.layers)
    (*weights.outline.add_layer() = layer.config).clear_blobs();
  for (const auto& [name, layer, use] : named_blobs(net)) {
    *weights.outline.mutable_layer(layer)->add_blobs() = outline_blob(use.shape);
    weights.blob_names.push_back(name);
    const LazyTensor tensor{use.shape,
                            std::bind_front(&ParameterStore::read_pieces, &store, use, nullptr)};
    weights.values.emplace(
        name, checked_for_finite(tensor, description.layers[layer].place() + kNotFinite));
  }
  if (with_gradients) {
    weights.gradients =
        lazy_tensors(store, named_parameters(net, &Parameter::trainable), store.gradients());
  }
  return weights;
}

void leave_out(NamedWeights& weights, const Net& net,
               const std::function<bool(const Parameter&)>& is_left_out) {
  for (const auto& [name, use] : named_parameters(net, is_left_out)) weights.values.erase(name);
}

Index streaming_bytes(const Net& net) {
  // A piece as the file has it, which may be as doubles, in Caffe's order, and in the device's.
  constexpr Index kCopies = 4;
  Index largest_piece = 0;
  for (const Parameter& parameter : net.parameters().all()) {
    const Shape& shape = parameter.request.shape;
    const Index row = parameter.request.layout == Layout::Plain ? 1 : shape.count(1);
    largest_piece = std::max(largest_piece, std::min(shape.count(), std::max(kPieceFloats, row)));
  }
  return kCopies * largest_piece * Index{sizeof(float)};
}

void save_weights(const std::string& path, const Net& net) {
  const std::string extension = extension_of_weights(path);
  if (extension == ".safetensors") return save_safetensors(path, net);
  if (extension == ".h5" || extension == ".hdf5") return save_hdf5_weights(path, net);
  refuse_foreign_extension(path, extension);
  stream_snapshot_file(path, named_weights(net));
}

void save_hdf5_weights(const std::string& path, const Net& net) {
  const std::string extension = extension_of_weights(path);
  if (extension == ".safetensors")
    fail("{}: an HDF5 file of this name could not be read. End it in .h5, or use save.", path);
  refuse_foreign_extension(path, extension);
  if (const std::string problem = name_unfit_for_hdf5(net); !problem.empty()) throw Error(problem);
  write_hdf5(path, to_caffemodel(named_weights(net)));
}

}  // namespace lockstep::inline net
