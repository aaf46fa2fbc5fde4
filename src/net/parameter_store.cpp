#include "net/parameter_store.h"

#include <climits>

#include "formats/caffe/blob.h"
#include "kernels/update.h"
#include "layers/filler.h"
#include "net/pieces.h"
#include "net/report.h"

namespace lockstep::inline net {
namespace {

// Found without counting up, since all layers of a net may have one name, or none.
LayerKey next_key(const std::map<LayerKey, int>& layers, const std::string& name) {
  const auto after = layers.upper_bound({name, INT_MAX});
  if (after == layers.begin()) return {name, 0};
  const LayerKey& last = std::prev(after)->first;
  return {name, last.first == name ? last.second + 1 : 0};
}

}  // namespace

Index Parameter::padded_count() const { return round_up(request.shape.count(), kParameterBlock); }

Tensor Parameter::first_values() const {
  return request.names_filler() ? fill(request.filler, request.shape, key)
                                : Tensor(request.shape, request.default_value);
}

const ParameterUse& ParameterStore::use(int layer, const proto::LayerParameter& config, int blob,
                                        const ParameterRequest& request, RandomKey key) {
  if (const auto& known = of_layer(layer); blob < std::ssize(known)) {
    if (known[blob].shape != request.shape) {
      fail("its blob {} is {}, but a bottom of this shape would need {}.", blob, known[blob].shape,
           request.shape);
    }
    return known[blob];
  }
  if (weights_) fail("the layer asks for more parameters than it did at first.");
  if (request.shape.count() == 0) fail("a parameter of {} would be empty.", request.shape);
  check_filler(request.filler, request.shape);
  if (!keys_.contains(layer)) layers_[keys_[layer] = next_key(layers_, config.name())] = layer;

  const auto& spec = blob < config.param_size() ? config.param(blob) : proto::ParamSpec();
  const Parameter* original = lent(layer, blob, request.shape);
  int index = static_cast<int>(parameters_.size());
  const int owner =
      spec.name().empty() ? index : shared_.try_emplace(spec.name(), index).first->second;
  if (original != nullptr) {
    parameters_.push_back({.request = original->request,
                           .borrowed = true,
                           .weights = original->weights,
                           .half_weights = original->half_weights});
  } else if (owner != index) {
    index = share(owner, spec, request.shape);
  } else {
    parameters_.push_back({request, spec, key});
  }
  return uses_[layer].emplace_back(ParameterUse{index, request.shape});
}

int ParameterStore::share(int owner, const proto::ParamSpec& spec, const Shape& shape) {
  Parameter& parameter = parameters_[owner];
  const Shape& own = parameter.request.shape;
  if (spec.share_mode() == proto::ParamSpec::STRICT ? own != shape : own.count() != shape.count()) {
    fail("the shared parameter \"{}\" is {}, but this layer needs {}. Give it another name.",
         spec.name(), own, shape);
  }
  const proto::ParamSpec& first = parameter.spec;
  if ((spec.has_lr_mult() && first.has_lr_mult() && spec.lr_mult() != first.lr_mult()) ||
      (spec.has_decay_mult() && first.has_decay_mult() &&
       spec.decay_mult() != first.decay_mult())) {
    fail(
        "the users of the shared parameter \"{}\" differ in lr_mult or decay_mult. Give them the "
        "same.",
        spec.name());
  }
  parameter.spec.MergeFrom(spec);
  return owner;
}

const Parameter* ParameterStore::lent(int layer, int blob, const Shape& shape) const {
  if (lender_ == nullptr) return nullptr;
  const auto twin = lender_->layers_.find(keys_.at(layer));
  if (twin == lender_->layers_.end()) return nullptr;
  const std::vector<ParameterUse>& uses = lender_->of_layer(twin->second);
  if (blob >= std::ssize(uses) || uses[blob].shape != shape) {
    fail(
        "its blob {} is {} in the test net, but {} in the training net. Give both nets the same "
        "layer and image size.",
        blob, shape, blob < std::ssize(uses) ? to_string(uses[blob].shape) : "missing");
  }
  return &lender_->parameters_[uses[blob].parameter];
}

void ParameterStore::borrow(const ParameterStore& lender) {
  std::vector<std::pair<Parameter*, const Parameter*>> pairs;
  for (const auto& [key, layer] : layers_) {
    if (!lender.layers_.contains(key)) continue;
    const std::vector<ParameterUse>& theirs = lender.of_layer(lender.layers_.at(key));
    if (!std::ranges::equal(of_layer(layer), theirs, {}, &ParameterUse::shape,
                            &ParameterUse::shape))
      fail("the layer \"{}\" has other blobs in the two nets. Rename it in one.", key.first);
    for (auto use = theirs.begin(); const ParameterUse& own : of_layer(layer))
      pairs.emplace_back(&parameters_[own.parameter], &lender.parameters_[use++->parameter]);
  }
  for (const auto& [own, original] : pairs) {
    own->request.shape = original->request.shape;
    own->request.layout = original->request.layout;
    own->weights = original->weights;
    own->half_weights = original->half_weights;
  }
}

void ParameterStore::allocate(bool learns_all, Index report_floats) {
  for (Parameter& parameter : parameters_) {
    parameter.learned = !parameter.borrowed && parameter.request.role == ParameterRole::Learned &&
                        (parameter.spec.lr_mult() != 0 || learns_all);
  }
  for (const bool learned : {true, false}) {
    for (auto parameter = parameters_.rbegin(); parameter != parameters_.rend(); ++parameter) {
      if (!parameter->borrowed && parameter->learned == learned)
        parameter->offset = std::exchange(floats_, floats_ + parameter->padded_count());
    }
    if (learned) learned_floats_ = floats_;
  }
  const bool is_half = half_weights().is_half();
  if (is_half) half_count_ = floats_;
  allocate_arenas(report_floats);
  for (Parameter& parameter : parameters_) {
    if (parameter.borrowed) continue;
    parameter.weights = weights() + parameter.offset;
    // Layers write their statistics in 32 bits alone.
    if (is_half && parameter.request.role != ParameterRole::Statistic)
      parameter.half_weights = (half_weights() + parameter.offset).address;
  }
}

void ParameterStore::allocate_frozen(Index report_floats) {
  // Biases and scales are few, and keep their 32 bits.
  const auto is_half = [&](const Parameter& parameter) {
    const Shape& shape = parameter.request.shape;
    return half_weights().is_half() && shape.rank() > 1 &&
           shape.count() > std::ranges::max(shape.extents());
  };
  for (auto parameter = parameters_.rbegin(); parameter != parameters_.rend(); ++parameter) {
    if (parameter->borrowed) continue;
    Index& end = is_half(*parameter) ? half_count_ : floats_;
    parameter->offset = std::exchange(end, end + parameter->padded_count());
  }
  allocate_arenas(report_floats);
  for (Parameter& parameter : parameters_) {
    if (parameter.borrowed) continue;
    if (is_half(parameter)) {
      parameter.half_weights = (half_weights() + parameter.offset).address;
    } else {
      parameter.weights = weights() + parameter.offset;
    }
  }
}

void ParameterStore::allocate_arenas(Index report_floats) {
  report_floats_ = report_floats;
  // In one piece, so that a net of which only half fits is refused before any memory is touched.
  const Index weight_bytes = round_up(floats_ * size_of(DataType::Float32), kAlignment);
  const Index gradient_bytes =
      (learned_floats_ + report_floats + report::kDetailFloats) * size_of(DataType::Float32);
  weights_ = executor_.allocate_zeros(weight_bytes + gradient_bytes);
  gradients_ = Buffer(weights_, weights_.get() + weight_bytes);
  if (half_weights().is_half())
    half_ = executor_.allocate_zeros(half_count_ * size_of(half_weights().type));
}

Index ParameterStore::weight_bytes() const { return 4 * floats_ + 2 * half_count_; }

Values ParameterStore::slices(Graph& graph, Index first, Index end) const {
  Values result{graph.external(weights() + first, {end - first})};
  if (!half_) return result;
  const TypedPointer part = half_weights() + first;
  result.push_back(graph.declare({.shape = {end - first},
                                  .type = part.type,
                                  .storage = Storage::External,
                                  .address = part.address}));
  return result;
}

void ParameterStore::narrow(Index first, Index end) {
  if (half_) executor_.convert(half_weights() + first, weights() + first, end - first);
}

void ParameterStore::assign(std::span<const float> values) {
  executor_.upload(weights(), values);
  narrow(0, floats_);
}

void ParameterStore::swap(float* arena) {
  for_each_piece(floats_, 1, [&](Index first, Index count) {
    const std::vector<float> own = executor_.download(weights() + first, count);
    executor_.compute().copy(weights() + first, arena + first, count * Index{sizeof(float)});
    executor_.upload(arena + first, own);
  });
  narrow(0, floats_);
}

std::vector<ParameterUse> ParameterStore::all_uses() const {
  std::vector<ParameterUse> all;
  for (const auto& [layer, uses] : uses_) all.insert(all.end(), uses.begin(), uses.end());
  return all;
}

int ParameterStore::largest_layer() const {
  std::pair<Index, int> largest;
  for (const auto& [layer, uses] : uses_) {
    for (const ParameterUse& use : uses) largest = std::max(largest, {use.shape.count(), layer});
  }
  return largest.second;
}

void ParameterStore::fill() {
  for (int i = 0; i < std::ssize(parameters_); ++i) {
    const Parameter& parameter = parameters_[i];
    if (!parameter.borrowed) write({i, parameter.request.shape}, parameter.first_values());
  }
}

std::vector<StoredBlob> ParameterStore::inline_blobs(int layer,
                                                     const proto::LayerParameter& config) const {
  const std::vector<ParameterUse>& uses = of_layer(layer);
  std::vector<StoredBlob> blobs;
  if (!config.blobs().empty() && config.blobs_size() != std::ssize(uses))
    fail("give blobs for all of its {}, or none.", counted(std::ssize(uses), "parameter"));
  for (int i = 0; i < config.blobs_size(); ++i) {
    const StoredBlob& blob = blobs.emplace_back(from_proto(config.blobs(i)));
    if (!blob.fits(uses[i].shape))
      fail("its blob {} is {}, but must be {}.", i, blob.tensor.shape, uses[i].shape);
  }
  return blobs;
}

void ParameterStore::take_inline(int layer, const proto::LayerParameter& config) {
  for (auto use = of_layer(layer).begin(); const StoredBlob& blob : inline_blobs(layer, config)) {
    if (!parameters_[use->parameter].borrowed) load(*use, copy_from(blob.tensor.values.data()));
    ++use;
  }
}

const std::vector<ParameterUse>& ParameterStore::of_layer(int layer) const {
  static const std::vector<ParameterUse> kNone;
  const auto found = uses_.find(layer);
  return found != uses_.end() ? found->second : kNone;
}

void ParameterStore::read_pieces(const ParameterUse& use, const float* arena,
                                 const ValueSink& sink) const {
  const Parameter& parameter = parameters_[use.parameter];
  const Shape& shape = parameter.request.shape;
  const Layout layout = parameter.request.layout;
  const float* address = arena != nullptr ? arena + parameter.offset : parameter.weights;
  const Index row = layout == Layout::Plain ? 1 : shape.count(1);
  for_each_piece(shape.count(), row, [&](Index first, Index count) {
    std::vector<float> piece = executor_.download(address + first, count);
    if (layout != Layout::Plain)
      piece = from_layout(piece, shape.with(0, count / row), layout).values;
    sink(first, piece);
  });
}

Tensor ParameterStore::read(const ParameterUse& use, const float* arena) const {
  Tensor tensor(use.shape);
  if (arena == nullptr || parameters_[use.parameter].learned)
    read_pieces(use, arena, copy_to(tensor.values.data()));
  return tensor;
}

void ParameterStore::write(const ParameterUse& use, const Tensor& values, float* arena) {
  if (arena == nullptr || parameters_[use.parameter].learned)
    write_pieces(use, arena, copy_from(values.values.data()));
}

void ParameterStore::write_pieces(const ParameterUse& use, float* arena,
                                  const ValueSource& source) {
  const Parameter& parameter = parameters_[use.parameter];
  const ParameterRequest& stored = parameter.request;
  float* wide = arena != nullptr ? arena + parameter.offset : parameter.weights;
  Buffer passing;
  if (wide == nullptr)
    wide = elements<float>(
        passing = executor_.allocate_zeros(stored.shape.count() * Index{sizeof(float)}));
  const Index row = stored.layout == Layout::Plain ? 1 : stored.shape.count(1);
  for_each_piece(stored.shape.count(), row, [&](Index first, Index count) {
    std::vector<float> piece(count);
    source(first, piece);
    if (stored.layout != Layout::Plain)
      piece = to_layout({stored.shape.with(0, count / row), std::move(piece)}, stored.layout);
    executor_.upload(wide + first, piece);
  });
  if (arena != nullptr || parameter.half_weights == nullptr) return;
  executor_.convert({parameter.half_weights, half_weights().type}, wide, stored.shape.count());
}

void ParameterStore::load(const ParameterUse& use, const ValueSource& source) {
  write_pieces(use, nullptr, source);
  parameters_[use.parameter].is_given = true;
}

void ParameterStore::mark_given(int layer) {
  for (const ParameterUse& use : of_layer(layer)) parameters_[use.parameter].is_given = true;
}

bool ParameterStore::is_all_zero(const ParameterUse& use) const {
  const auto starts_with_zeros = [&](Index count) {
    return std::ranges::all_of(executor_.download(parameters_[use.parameter].weights, count),
                               [](float value) { return value == 0; });
  };
  // The first few nearly always tell, which spares a download of the whole net.
  const Index count = use.shape.count();
  return starts_with_zeros(std::min<Index>(count, kParameterBlock)) && starts_with_zeros(count);
}

}  // namespace lockstep::inline net
