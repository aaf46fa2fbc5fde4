#include "net/weights.h"

#include <fmt/ranges.h>

#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "distributed/agreement.h"
#include "formats/caffe/hdf5_snapshots.h"
#include "net/class_names.h"
#include "net/weight_checks.h"
#include "net/weight_file.h"

namespace lockstep::inline net {
namespace {

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kFew = 4;
  if (names.empty()) return "none";
  const std::span few(names.data(), std::min(kFew, names.size()));
  return fmt::format("{}{}", fmt::join(few, ", "), names.size() > kFew ? ", ..." : "");
}

bool borrows_all_blobs(const ParameterStore& parameters, int layer) {
  return std::ranges::all_of(parameters.of_layer(layer), [&](const ParameterUse& use) {
    return parameters.all()[use.parameter].borrowed;
  });
}

// The classifier is the last layer with weights, not counting any whose filler is all that it
// needs.
bool includes_classifier(const Net& net, const std::function<bool(int layer)>& includes) {
  for (int layer = static_cast<int>(net.description().layers.size()) - 1; layer >= 0; --layer) {
    if (net.parameters().of_layer(layer).empty()) continue;
    if (includes(layer)) return true;
    if (!has_fixed_filler(net.parameters(), layer, 0)) return false;
  }
  return false;
}

void require_finite(const Net& net, int layer, const auto& weights) {
  if (std::ranges::all_of(weights, [](float x) { return std::isfinite(x); })) return;
  fail(
      "{}: its weights are no longer finite, so no snapshot is written. Lower base_lr, or set "
      "clip_gradients.",
      net.description().layers[layer].place());
}

Tensor finite_weights(const Net& net, int layer, const ParameterUse& use) {
  Tensor weights = net.parameters().read(use);
  require_finite(net, layer, weights.values);
  return weights;
}

// The first name that a reader tries, unless that would call a third matrix a running statistic.
std::string tensor_name_to_write(const Net& net, int layer, int blob) {
  const ParameterStore& parameters = net.parameters();
  const LayerDescription& description = net.description().layers[layer];
  std::vector<std::string> names = tensor_names(parameters.key_of(layer), description.config, blob);
  if (names.empty()) {
    fail("{}: an earlier layer has this name too, but safetensors go by name. Rename one.",
         description.place());
  }
  const ParameterRole role =
      parameters.all()[parameters.of_layer(layer)[blob].parameter].request.role;
  const bool misleads = role != ParameterRole::Statistic &&
                        names.front().starts_with(description.config.name() + ".running_");
  return misleads ? names.back() : names.front();
}

// A parameter that layers share is written once, under the name that ties them.
void save_safetensors(const std::string& path, const Net& net) {
  const ParameterStore& parameters = net.parameters();
  std::map<std::string, LazyTensor> tensors;
  std::map<std::string, const float*> addresses;
  for (const auto& entry : parameters.layers()) {
    const int layer = entry.second;
    for (int blob = 0; const ParameterUse& use : parameters.of_layer(layer)) {
      const std::string name = tensor_name_to_write(net, layer, blob++);
      const float* const address = parameters.all()[use.parameter].weights;
      if (addresses.try_emplace(name, address).first->second != address) {
        fail("{}: another blob has the name \"{}\" too. Rename the layer or its param.",
             net.description().layers[layer].place(), name);
      }
      // Users whose share_mode is PERMISSIVE may see it in other shapes than its owner.
      const ParameterUse whole{use.parameter, parameters.all()[use.parameter].request.shape};
      tensors[name] = {whole.shape,
                       [&net, layer, whole] { return finite_weights(net, layer, whole); }};
    }
  }
  write_safetensors(path, tensors, class_names(net));
}

// A file of such a name would be taken for what it is not.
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
  const auto read = [&](const Net& net, int layer) -> const std::vector<StoredBlob>& {
    return file.read(layer, net.description().layers[layer], net.parameters());
  };
  // Each layer is read once to check it, and again to load it, so only one is held at a time.
  std::vector<std::pair<Net*, int>> matches;
  std::set<LayerKey> loaded;
  std::set<int> set;  // The first net's parameters that get values, perhaps through another layer.
  for (Net* net : nets) {
    const ParameterStore& parameters = net->parameters();
    for (int i = 0; i < std::ssize(net->description().layers); ++i) {
      if (parameters.of_layer(i).empty()) continue;
      if (net != nets.front() && borrows_all_blobs(parameters, i)) continue;
      const std::vector<StoredBlob>& blobs = read(*net, i);
      if (blobs.empty()) continue;
      matches.emplace_back(net, i);
      if (loaded.insert(parameters.key_of(i)).second)
        result.loaded.push_back(parameters.key_of(i).first);
      for (std::size_t k = 0; net == nets.front() && k < blobs.size(); ++k) {
        if (!blobs[k].absent) set.insert(parameters.of_layer(i)[k].parameter);
      }
    }
  }
  result.unused = file.unread();
  for (const auto& [key, layer] : nets.front()->parameters().layers()) {
    const auto is_unset = [&](const ParameterUse& use) { return !set.contains(use.parameter); };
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
  for (const auto& [net, layer] : matches) {
    ParameterStore& parameters = net->parameters();
    for (auto use = parameters.of_layer(layer).begin();
         const StoredBlob& blob : read(*net, layer)) {
      if (!blob.absent) parameters.load(*use, blob.tensor);
      ++use;
    }
  }
  Net& first = *nets.front();
  const auto is_loaded = [&](int layer) {
    return loaded.contains(first.parameters().key_of(layer));
  };
  if (includes_classifier(first, is_loaded)) inherit_classes(first, file.class_names());
  return result;
}

void share_weights(Net& net, const Net& lender) {
  net.borrow_weights(lender);
  const auto is_lent = [&](int layer) {
    return lender.parameters().layers().contains(net.parameters().key_of(layer));
  };
  if (includes_classifier(net, is_lent)) inherit_classes(net, class_names(lender));
}

void require_same_weights(ProcessGroup& world, const std::string& path) {
  if (world.size() == 1) return;
  require_agreement(world, {{path, fmt::format("the checksum {:08x}", weights_checksum(path))}});
}

proto::NetParameter outline_weights(const Net& net) {
  const ParameterStore& parameters = net.parameters();
  const NetDescription& description = net.description();
  proto::NetParameter model;
  model.set_name(description.options.name());
  for (const std::string& name : class_names(net)) model.add_class_name(name);
  for (int i = 0; i < std::ssize(description.layers); ++i) {
    proto::LayerParameter& layer = *model.add_layer() = description.layers[i].config;
    layer.clear_blobs();
    for (const ParameterUse& use : parameters.of_layer(i))
      *layer.add_blobs() = outline_blob(use.shape);
  }
  return model;
}

proto::NetParameter capture_weights(const Net& net, bool with_gradients) {
  const ParameterStore& parameters = net.parameters();
  proto::NetParameter model = outline_weights(net);
  for (int i = 0; i < model.layer_size(); ++i) {
    for (int k = 0; const ParameterUse& use : parameters.of_layer(i)) {
      proto::BlobProto& blob = *model.mutable_layer(i)->mutable_blobs(k++) =
          parameters.read_blob(use);
      require_finite(net, i, blob.data());
      if (with_gradients)
        blob.mutable_diff()->Swap(parameters.read_blob(use, parameters.gradients()).mutable_data());
    }
  }
  return model;
}

// HDF5 takes a name as a path, and would tidy it.
std::string name_unfit_for_hdf5(const Net& net) {
  for (const auto& [key, layer] : net.parameters().layers()) {
    const std::string path = "/" + key.first + "/";
    if (key.second == 0 && path.find("//") == std::string::npos &&
        path.find("/./") == std::string::npos)
      continue;
    return net.description().layers[layer].place() +
           ": an HDF5 snapshot cannot hold it under this name. Give it a plain name of its own.";
  }
  return "";
}

void save_weights(const std::string& path, const Net& net) {
  const std::string extension = extension_of_weights(path);
  if (extension == ".safetensors") return save_safetensors(path, net);
  if (extension == ".h5" || extension == ".hdf5") return save_hdf5_weights(path, net);
  refuse_foreign_extension(path, extension);
  write_snapshot_file(path, capture_weights(net));
}

void save_hdf5_weights(const std::string& path, const Net& net) {
  const std::string extension = extension_of_weights(path);
  if (extension == ".safetensors")
    fail("{}: an HDF5 file of this name could not be read. End it in .h5, or use save.", path);
  refuse_foreign_extension(path, extension);
  if (const std::string problem = name_unfit_for_hdf5(net); !problem.empty()) throw Error(problem);
  write_hdf5(path, capture_weights(net));
}

}  // namespace lockstep::inline net
