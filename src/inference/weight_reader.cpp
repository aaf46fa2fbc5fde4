#include "inference/weight_reader.h"

#include "io/file.h"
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

StoredTensor holding(Tensor tensor) {
  const auto held = std::make_shared<Tensor>(std::move(tensor));
  return {held->shape, [held](Index first, std::span<float> values) {
            copy_from(held->values.data())(first, values);
          }};
}

}  // namespace

WeightReader::WeightReader(const NetInfo& net, const std::vector<std::string>& files)
    : net_(net), users_(net.parameters.all().size()) {
  for (int layer = 0; layer < net.all_layers().end; ++layer) {
    for (std::size_t blob = 0; const ParameterUse& use : net.parameters.of_layer(layer))
      users_[use.parameter].emplace_back(layer, blob++);
  }
  for (const std::string& file : files)
    files_.emplace_front(file).require_settings_for_weights(net.description, net.parameters);
}

std::optional<StoredTensor> WeightReader::find(int layer, std::size_t blob) {
  const LayerDescription& description = net_.description.layers[layer];
  for (WeightFile& file : files_) {
    const auto stored = file.open(layer, description, net_.parameters);
    if (blob < stored.size() && stored[blob]) return stored[blob];
  }
  std::vector<StoredBlob> own = at(
      description.place(), [&] { return net_.parameters.inline_blobs(layer, description.config); });
  return own.empty() ? std::nullopt : std::optional(holding(std::move(own[blob].tensor)));
}

// As in training, a tied blob has the values of the last layer that has any.
StoredTensor WeightReader::open(int layer, std::size_t blob) {
  const int parameter = net_.parameters.of_layer(layer)[blob].parameter;
  for (auto user = users_[parameter].rbegin(); user != users_[parameter].rend(); ++user) {
    if (std::optional<StoredTensor> found = find(user->first, user->second)) return *found;
  }
  if (has_fixed_filler(net_.parameters, layer, blob))
    return holding(net_.parameters.all()[parameter].initial_values());
  const LayerDescription& description = net_.description.layers[layer];
  if (files_.empty()) fail("{}: it needs weights. Name a file that has them.", description.place());
  fail(
      "{}: {} has no weights for it. Layers match by name: use this net's weights, or rename the "
      "layer.{}",
      description.place(), files_.back().path(),
      suggestion(description.config.name(), files_.back().unread()));
}

std::vector<StoredTensor> WeightReader::open(int layer) {
  std::vector<StoredTensor> blobs;
  for (const ParameterUse& use : net_.parameters.of_layer(layer))
    blobs.emplace_back(open(layer, blobs.size())).shape = use.shape;
  return blobs;
}

std::vector<StoredTensor> WeightReader::open(const DeployLayer& layer) {
  std::vector<StoredTensor> stored = open(layer.original);
  if (layer.folded.empty()) return stored;
  std::vector<LayerDescription> followers;
  for (const int index : layer.folded) {
    proto::LayerParameter& config = followers.emplace_back(net_.description.layers[index]).config;
    config.clear_blobs();
    for (const StoredTensor& blob : open(index)) *config.add_blobs() = to_proto(blob.read_whole());
  }
  std::vector<Tensor> blobs;
  for (const StoredTensor& blob : std::exchange(stored, {})) blobs.push_back(blob.read_whole());
  absorb(blobs, std::move(followers));
  for (Tensor& blob : blobs) stored.push_back(holding(std::move(blob)));
  return stored;
}

std::uint32_t WeightReader::fingerprint() {
  constexpr Index kValuesOfBlob = 256;
  std::uint32_t checksum = 0;
  for (const auto& [key, layer] : net_.parameters.layers()) {
    for (const StoredTensor& blob : open(layer)) {
      std::vector<float> values(std::min(blob.shape.count(), kValuesOfBlob));
      blob.source(0, values);
      checksum = extend_checksum(checksum, values);
    }
  }
  return checksum;
}

void WeightReader::require_use_of_later_files() {
  for (WeightFile& file : files_) {
    if (&file == &files_.back()) break;
    for (const auto& [key, layer] : net_.parameters.layers())
      file.open(layer, net_.description.layers[layer], net_.parameters);
    if (const std::vector<std::string> unread = file.unread(); !unread.empty()) {
      fail("{} has \"{}\", which no layer of {} takes. An adapter needs a net with its `lora`.",
           file.path(), unread.front(), net_.description.file);
    }
  }
}

}  // namespace lockstep::inline inference
