// Caffe's files, read as the programs read them.
#include "casters.h"
#include "distributed/context.h"
#include "inference/blueprint.h"
#include "net/weight_export.h"

namespace lockstep::python {
namespace {

std::pair<nb::bytes, std::vector<std::string>> serialized_deploy_net(const std::string& path) {
  NetDescription net = read_deploy_net(path);
  std::vector<std::string> lines;
  for (LayerDescription& layer : net.layers) {
    *net.options.add_layer() = std::move(layer.config);
    lines.push_back(layer.line);
  }
  const std::string bytes = net.options.SerializeAsString();
  return {nb::bytes(bytes.data(), bytes.size()), lines};
}

using LayerOutline = std::pair<std::vector<Shape>, std::vector<Tensor>>;

std::vector<LayerOutline> outline_net(const nb::bytes& bytes, const std::string& file,
                                      const std::vector<std::string>& lines,
                                      const std::optional<std::string>& weights) {
  NetDescription net{file};
  if (!net.options.ParseFromString(std::string(bytes.c_str(), bytes.size())))
    fail("{}: these bytes are not a net.", file);
  const nb::gil_scoped_release released;
  for (proto::LayerParameter& layer : *net.options.mutable_layer())
    net.layers.push_back({std::move(layer), lines.at(net.layers.size())});
  net.options.clear_layer();

  const Context host(on_cpu(1));
  Executor executor(*host.device, host.world, Precision::Fp32);
  NetParts parts{net, {}, 0, 1, ParameterStore(executor, nullptr)};
  const NetGraph outline(parts, {});
  std::vector<LayerOutline> layers(net.layers.size());
  for (const Blob& top : outline.tops) layers[top.layer].first.push_back(top.value.shape());
  if (!weights) return layers;
  Blueprint blueprint(std::move(net), *weights, {});
  for (int i = 0; i < std::ssize(layers); ++i) layers[i].second = blueprint.read_original(i);
  return layers;
}

}  // namespace

void bind_formats(nb::module_& module) {
  module.def("read_deploy_net", serialized_deploy_net);
  module.def("outline_net", outline_net, nb::arg("net"), nb::arg("file"), nb::arg("lines"),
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
