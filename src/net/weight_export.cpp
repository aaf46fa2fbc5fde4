#include "net/weight_export.h"

#include "core/error.h"
#include "formats/safetensors_snapshots.h"
#include "net/weight_file.h"

namespace lockstep::inline net {
namespace {

using LayersByName = std::map<std::string, std::vector<const proto::LayerParameter*>>;

// Old files give a matrix the shape 1 x 1 x M x N, and a bias 1 x 1 x 1 x N.
Shape modern_shape(const StoredBlob& blob) {
  const Shape& shape = blob.tensor.shape;
  if (!blob.four_axes || shape[0] * shape[1] != 1) return shape;
  return shape[2] == 1 ? Shape{shape[3]} : Shape{shape[2], shape[3]};
}

// A scale, a shift, a mean and a variance. Any other layer's third blob is no "running_mean".
bool looks_like_batch_norm(const StoredLayer& layer) {
  return layer.blobs.size() == 4 && std::ranges::all_of(layer.blobs, [&](const StoredBlob& blob) {
           return blob.tensor.shape == layer.blobs[0].tensor.shape;
         });
}

// Which of several layers of one name has weights shows only when the net is built. So this takes
// the first name that all of them would try.
std::string name_to_write(const LayerKey& key, const StoredLayer& stored, int blob,
                          const std::vector<const proto::LayerParameter*>& namesakes) {
  const auto is_suitable = [&](const std::string& name) {
    const bool misleads = blob >= 2 && !looks_like_batch_norm(stored) &&
                          (name.ends_with(".running_mean") || name.ends_with(".running_var"));
    return !misleads && std::ranges::all_of(namesakes, [&](const auto* config) {
      return std::ranges::count(tensor_names(key, *config, blob), name) > 0;
    });
  };
  // The last name, LAYER.NUMBER, always suits.
  const std::vector<std::string> names = tensor_names(key, *namesakes.front(), blob);
  return *std::ranges::find_if(names, is_suitable);
}

// The result refers to `stored`.
LazyTensors name_caffe_blobs(const LayersByName& layers, const std::vector<StoredLayer>& stored,
                             std::vector<std::string>& unused) {
  LazyTensors tensors;
  std::map<std::string, int> earlier;
  for (const StoredLayer& layer : stored) {
    if (!layers.contains(layer.name)) {
      unused.push_back(layer.name);
      continue;
    }
    const LayerKey key{layer.name, earlier[layer.name]++};
    for (int i = 0; i < std::ssize(layer.blobs); ++i) {
      const StoredBlob& blob = layer.blobs[i];
      if (blob.absent) continue;
      const std::string name = name_to_write(key, layer, i, layers.at(layer.name));
      // As in loading, tied blobs have the shape of the first layer and the values of the last.
      const Shape shape = tensors.contains(name) ? tensors[name].shape : modern_shape(blob);
      if (shape.count() != blob.tensor.shape.count()) {
        fail("the blobs named \"{}\" are {} and {}. Use the net that these weights belong to.",
             name, shape, blob.tensor.shape);
      }
      tensors[name] = in_pieces({shape, blob.source()});
    }
  }
  return tensors;
}

// Tensors keep their names.
LazyTensors select_tensors(const LayersByName& layers, const Safetensors& file,
                           std::vector<std::string>& unused) {
  LazyTensors tensors;
  const auto take_blob = [&](const LayerKey& key, int blob) {
    bool is_found = false;
    for (const proto::LayerParameter* config : layers.at(key.first)) {
      for (const std::string& name : tensor_names(key, *config, blob)) {
        if (!file.contains(name)) continue;
        tensors[name] = in_pieces(file.open(name));
        is_found = true;
      }
    }
    return is_found;
  };
  for (const auto& [name, namesakes] : layers) {
    for (int earlier = 0; earlier < std::ssize(namesakes); ++earlier) {
      for (int blob = 0; take_blob({name, earlier}, blob);) ++blob;
    }
  }
  unused = file.names();
  std::erase_if(unused, [&](const std::string& name) { return tensors.contains(name); });
  return tensors;
}

}  // namespace

std::vector<std::string> export_safetensors(const NetDescription& net, const std::string& weights,
                                            const std::string& output) {
  LayersByName layers;
  for (const LayerDescription& layer : net.layers)
    layers[layer.config.name()].push_back(&layer.config);

  NamedWeights result;
  std::vector<std::string> classes;
  std::vector<std::string> unused;
  std::vector<StoredLayer> stored;
  if (Safetensors::is_named_by(weights)) {
    const Safetensors file(weights);
    classes = class_names_in(file);
    result.values = select_tensors(layers, file, unused);
  } else {
    stored = open_caffemodel(weights, &classes);
    result.values = at(weights, [&] { return name_caffe_blobs(layers, stored, unused); });
  }
  if (result.values.empty()) {
    fail("{} has weights for no layer of {}. Layers match by name: use this net's weights.",
         weights, net.file);
  }
  for (const std::string& name : classes) result.outline.add_class_name(name);
  to_safetensors(result).write(output);
  return unused;
}

}  // namespace lockstep::inline net
