// Caffe's files and nets, read as the programs read them.
#include <nanobind/stl/tuple.h>

#include "casters.h"
#include "compiler/deploy_net.h"
#include "inference/weight_reader.h"
#include "net/weight_export.h"

namespace lockstep::python {
namespace {

// A layer's serialized settings, and its place in its file.
using SerializedLayer = std::pair<nb::bytes, std::string>;

SerializedLayer serialized(const LayerDescription& layer) {
  const std::string bytes = layer.config.SerializeAsString();
  return {nb::bytes(bytes.data(), bytes.size()), layer.line};
}

NetDescription parse_layers(const std::string& file, const std::vector<SerializedLayer>& rows) {
  NetDescription net{file};
  for (const auto& [bytes, line] : rows) {
    if (!net.layers.emplace_back(LayerDescription{.line = line})
             .config.ParseFromString(std::string(bytes.c_str(), bytes.size())))
      fail("{}: these bytes are not a layer.", line);
  }
  return net;
}

// Returns the net's name and its layers of the TEST phase.
std::pair<nb::bytes, std::vector<SerializedLayer>> read_layers(const std::string& path) {
  const NetDescription net = read_test_net(path);
  std::vector<SerializedLayer> rows;
  for (const LayerDescription& layer : net.layers) rows.push_back(serialized(layer));
  return {nb::bytes(net.options.name().data(), net.options.name().size()), rows};
}

// Returns the inputs, each with the layer that gave it, and then the needed layers and the outputs.
auto deploy_layers(const std::string& file, const std::vector<SerializedLayer>& layers,
                   std::vector<std::string> outputs) {
  DeployNet deploy =
      make_deploy_net(parse_layers(file, layers), std::move(outputs), DeployStyle::Predictions);
  std::vector<std::pair<std::string, std::optional<SerializedLayer>>> inputs;
  for (const auto& [name, layer] : deploy.inputs)
    inputs.emplace_back(name, layer ? std::optional(serialized(*layer)) : std::nullopt);
  const NetDescription needed =
      prune_layers(std::move(deploy.net), {deploy.outputs.begin(), deploy.outputs.end()});
  std::vector<SerializedLayer> rows;
  for (const LayerDescription& layer : needed.layers) rows.push_back(serialized(layer));
  return std::tuple(inputs, rows, deploy.outputs);
}

// Returns each layer's top shapes and, if there is a weights file, its blobs.
auto layer_shapes(const std::string& file, const std::vector<SerializedLayer>& rows,
                  const Shapes& inputs, const std::optional<std::string>& weights) {
  NetDescription description = with_inputs(parse_layers(file, rows), inputs);
  const nb::gil_scoped_release released;
  const NetInfo net = infer_shapes(std::move(description));
  std::vector<std::pair<std::vector<Shape>, std::vector<Tensor>>> layers(net.all_layers().end);
  for (const Blob& top : net.forward().tops) layers[top.layer].first.push_back(top.value.shape());
  if (weights) {
    WeightReader reader(net, *weights);
    for (int i = 0; i < std::ssize(layers); ++i) {
      for (const StoredTensor& blob : reader.open(i)) layers[i].second.push_back(blob.read_whole());
    }
  }
  if (!inputs.empty()) layers.erase(layers.begin());
  return layers;
}

}  // namespace

void bind_formats(nb::module_& module) {
  module.def("read_test_net", read_layers);
  module.def("make_deploy_net", deploy_layers);
  module.def("infer_shapes", layer_shapes, nb::arg("file"), nb::arg("layers"), nb::arg("inputs"),
             nb::arg("weights").none());
  module.def(
      "export_safetensors",
      [](const std::string& net, const std::string& weights, const std::string& output) {
        return export_safetensors(read_net(net), weights, output);
      },
      WithoutGil());
  module.def("read_blob_file", read_blob_file, WithoutGil());
}

}  // namespace lockstep::python
