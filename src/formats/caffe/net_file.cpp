#include "formats/caffe/net_file.h"

#include <algorithm>

#include "core/error.h"
#include "formats/caffe/upgrade.h"

namespace lockstep::inline formats {
namespace {

// Whether some layer reads the blob before any has made it.
bool is_read_before_made(const std::string& blob, const std::vector<LayerDescription>& layers) {
  for (const LayerDescription& layer : layers) {
    if (std::ranges::count(layer.config.bottom(), blob) > 0) return true;
    if (std::ranges::count(layer.config.top(), blob) > 0) return false;
  }
  return false;
}

// The net's own `input` fields act as a leading Input layer. Of inputs without shapes, it has only
// those that the layers need: Caffe's oldest nets also list what their data layers make.
proto::LayerParameter leading_input_layer(const proto::NetParameter& net,
                                          const std::vector<LayerDescription>& layers) {
  proto::LayerParameter layer;
  layer.set_name("input");
  layer.set_type("Input");
  if (net.input_shape().empty() && net.input_dim().empty()) {
    for (const std::string& name : net.input()) {
      if (is_read_before_made(name, layers)) layer.add_top(name);
    }
    return layer;
  }
  *layer.mutable_top() = net.input();
  auto& shapes = *layer.mutable_input_param()->mutable_shape();
  shapes = net.input_shape();
  const int inputs = net.input_size();
  const bool by_shape = shapes.size() == inputs && net.input_dim_size() == 0;
  const bool by_dim = shapes.empty() && net.input_dim_size() == 4 * inputs;
  if (!by_shape && !by_dim) fail("give each input one input_shape, or four input_dim values.");
  for (int i = 0; i < net.input_dim_size(); ++i) {
    (i % 4 == 0 ? shapes.Add() : &shapes[i / 4])->add_dim(net.input_dim(i));
  }
  return layer;
}

}  // namespace

std::string LayerDescription::place() const {
  return fmt::format("{}: layer \"{}\" ({})", line, config.name(), config.type());
}

NetDescription describe_net(proto::NetParameter net, const FieldLocations& locations) {
  NetDescription description{.file = locations.file()};
  if (net.layers_size() > 0 && net.layer_size() > 0) {
    fail("{}: the net mixes the old `layers` with `layer`. Use one form.", locations.of("layers"));
  }
  for (int i = 0; i < net.layer_size(); ++i) {
    description.layers.push_back({std::move(*net.mutable_layer(i)), locations.of("layer", i)});
  }
  std::ranges::move(upgrade_layers(net, locations), std::back_inserter(description.layers));
  if (net.input_size() > 0) {
    const std::string line = locations.of("input");
    const auto inputs = at(line, [&] { return leading_input_layer(net, description.layers); });
    if (inputs.top_size() > 0)
      description.layers.insert(description.layers.begin(), {inputs, line});
  }
  for (LayerDescription& layer : description.layers) upgrade_transform(layer.config);
  description.gpu_precision = upgrade_precision(net);
  net.clear_layers();
  net.clear_layer();
  net.clear_input();
  net.clear_input_dim();
  net.clear_input_shape();
  description.options = std::move(net);
  return description;
}

NetDescription read_net(const std::string& path) {
  proto::NetParameter net;
  const FieldLocations locations = read_prototxt(path, "net file", net);
  return describe_net(std::move(net), locations);
}

}  // namespace lockstep::inline formats
