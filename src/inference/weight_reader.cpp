#include "inference/weight_reader.h"

#include "net/weight_checks.h"

namespace lockstep::inline inference {
namespace {

// Large, so that the difference of two results is exact enough whatever the shift.
constexpr float kProbe = 0x1p20F;

// Runs affine layers, which hold their own blobs, on 0 and then on kProbe in each channel. That
// finds their scales and shifts, while their formulas stay in the layers.
Tensor probe(std::vector<LayerDescription> layers, Index channels) {
  const std::string input = layers.front().config.bottom(0);
  Tensor values(Shape{2, channels});
  std::fill(values.values.begin() + channels, values.values.end(), kProbe);

  NetDescription description{.layers = std::move(layers)};
  description.options.mutable_state()->set_phase(proto::TEST);
  for (LayerDescription& layer : description.layers) layer.config.clear_param();
  const Context host(on_cpu(1));
  Net net(with_inputs(std::move(description), {{input, values.shape}}), host);
  net.initialize();
  return net.run(*net.compile({}), {{{0, TensorRef::holding(std::move(values))}}})
      .outputs()[0]
      .value;
}

// Moves the followers into a layer's weights and bias, which it adds if need be.
void absorb(std::vector<Tensor>& blobs, std::vector<LayerDescription> followers) {
  const Index channels = blobs[0].shape[0];
  const Index row = blobs[0].shape.count(1);
  blobs.resize(2, Tensor(Shape{channels}));
  const std::vector<float> results = probe(std::move(followers), channels).values;
  for (Index channel = 0; channel < channels; ++channel) {
    const float shift = results[channel];
    const float scale = (results[channels + channel] - shift) / kProbe;
    for (float& weight : std::span(blobs[0].values).subspan(channel * row, row)) weight *= scale;
    blobs[1].values[channel] = blobs[1].values[channel] * scale + shift;
  }
}

}  // namespace

WeightReader::WeightReader(const NetInfo& net, const std::string& file)
    : net_(net), users_(net.parameters.all().size()) {
  for (int layer = 0; layer < net.all_layers().end; ++layer) {
    for (std::size_t blob = 0; const ParameterUse& use : net.parameters.of_layer(layer))
      users_[use.parameter].emplace_back(layer, blob++);
  }
  if (!file.empty())
    file_.emplace(file).require_settings_for_weights(net.description, net.parameters);
}

std::vector<StoredBlob> WeightReader::stored_blobs(int layer) {
  const LayerDescription& description = net_.description.layers[layer];
  if (file_) {
    std::vector<StoredBlob> stored = file_->read(layer, description, net_.parameters);
    if (!stored.empty()) return stored;
  }
  return at(description.place(),
            [&] { return net_.parameters.inline_blobs(layer, description.config); });
}

// As in training, a tied blob has the values of the last layer that has any.
std::vector<Tensor> WeightReader::read(int layer) {
  std::map<int, std::vector<StoredBlob>> stored;
  const auto values_of = [&](const ParameterUse& use, std::size_t blob) {
    const auto& users = users_[use.parameter];
    for (auto user = users.rbegin(); user != users.rend(); ++user) {
      if (!stored.contains(user->first)) stored[user->first] = stored_blobs(user->first);
      const std::vector<StoredBlob>& blobs = stored[user->first];
      if (user->second < blobs.size() && !blobs[user->second].absent)
        return blobs[user->second].tensor.values;
    }
    if (has_fixed_filler(net_.parameters, layer, blob))
      return net_.parameters.all()[use.parameter].initial_values().values;
    const LayerDescription& description = net_.description.layers[layer];
    if (!file_) fail("{}: it needs weights. Name a file that has them.", description.place());
    fail(
        "{}: {} has no weights for it. Layers match by name: use this net's weights, or rename the "
        "layer.{}",
        description.place(), file_->path(), suggestion(description.config.name(), file_->unread()));
  };
  std::vector<Tensor> blobs;
  for (const ParameterUse& use : net_.parameters.of_layer(layer))
    blobs.emplace_back(use.shape, values_of(use, blobs.size()));
  return blobs;
}

std::vector<Tensor> WeightReader::read(const DeployLayer& layer) {
  std::vector<Tensor> blobs = read(layer.original);
  std::vector<LayerDescription> followers;
  for (const int index : layer.folded) {
    proto::LayerParameter& config = followers.emplace_back(net_.description.layers[index]).config;
    config.clear_blobs();
    for (const Tensor& blob : read(index)) *config.add_blobs() = to_proto(blob);
  }
  if (!followers.empty()) absorb(blobs, std::move(followers));
  return blobs;
}

}  // namespace lockstep::inline inference
