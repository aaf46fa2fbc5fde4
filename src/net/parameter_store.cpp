#include "net/parameter_store.h"

#include <set>

#include "compiler/step_metrics.h"
#include "layers/traits.h"
#include "net/pieces.h"

namespace lockstep::inline net {
namespace {

constexpr Index kFloatBytes = size_of(DataType::Float32);

// By parameter: whether anything but a 16-bit product reads it, directly or through views. Folding
// a batch norm into the layer before it reads that layer's weights in 32 bits too.
std::vector<bool> find_precise_readers(const NetInfo& net) {
  const ForwardGraph& forward = net.forward();
  std::vector<int> parameter_of(forward.graph.value_count(), -1);
  for (int i = 0; const Value value : forward.parameters) parameter_of[value.id()] = i++;
  std::vector<bool> is_precise(forward.parameters.size());
  for (const Node& node : forward.graph.nodes) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const int parameter = parameter_of[node.inputs[i]];
      if (parameter < 0) continue;
      if (node.op->is_view() && i == 0) {
        parameter_of[node.outputs[0]] = parameter;
      } else if (!node.op->is_matmul_operand(i) || node.origin.is_precise) {
        is_precise[parameter] = true;
      }
    }
  }
  for (const Blob& output : forward.outputs) {
    if (const int parameter = parameter_of[output.value.id()]; parameter >= 0)
      is_precise[parameter] = true;
  }
  const auto may_be_folded = [&](int layer) {
    return traits_of(net.description.layers[layer].config).is_channel_affine;
  };
  for (const TopInfo& top : net.tops) {
    if (std::ranges::none_of(top.readers, may_be_folded)) continue;
    for (const ParameterUse& use : net.parameters.of_layer(top.layer))
      is_precise[use.parameter] = true;
  }
  return is_precise;
}

// The parameters that the net's own passes write: running statistics, and the blobs of host layers.
std::set<int> find_written_parameters(const NetInfo& net) {
  std::set<int> written;
  for (const auto& [key, layer] : net.parameters.layers()) {
    for (const auto& [parameter, shape] : net.parameters.of_layer(layer)) {
      if (net.hosts.contains(layer) ||
          net.parameters.all()[parameter].request.role == ParameterRole::Statistic)
        written.insert(parameter);
    }
  }
  return written;
}

bool is_matrix(const Shape& shape) {
  return shape.rank() > 1 && shape.count() > std::ranges::max(shape.extents());
}

Buffer slice_of(const Buffer& arena, Index offset, DataType type) {
  return {arena, arena.get() + offset * size_of(type)};
}

void take_memory(Parameter& own, const Parameter& owner) {
  own.request.shape = owner.request.shape;
  own.request.layout = owner.request.layout;
  own.type = owner.type;
  own.full = owner.full;
  own.half = owner.half;
  own.is_shared = true;
}

}  // namespace

ParameterStore::ParameterStore(const NetInfo& net, Executor& executor, WeightAccess access)
    : net_(net), executor_(executor), access_(access) {
  const std::vector<bool> is_precise = find_precise_readers(net);
  const std::set<int> written = find_written_parameters(net);
  for (int i = 0; const ParameterInfo& declared : table().all()) {
    Parameter& parameter = parameters_.emplace_back(Parameter{declared});
    parameter.trainable &= access == WeightAccess::Training;
    // Biases and scales are few, and keep their 32 bits. In training, so does whatever a pass would
    // otherwise read in 32 bits, so that freezing a layer does not change its results.
    const bool is_fixed_matrix =
        !parameter.trainable && !written.contains(i) && is_matrix(declared.request.shape);
    if (is_fixed_matrix && (access == WeightAccess::ReadOnly || !is_precise[i]))
      parameter.type = half_type();
    ++i;
  }
  plan();
}

void ParameterStore::plan() {
  const std::set<int> written = find_written_parameters(net_);
  const auto append = [&](Index& end, const auto& is_chosen) {
    for (int i = static_cast<int>(parameters_.size()) - 1; i >= 0; --i) {
      Parameter& parameter = parameters_[i];
      if (!parameter.is_shared && is_chosen(parameter, written.contains(i)))
        parameter.offset = std::exchange(end, end + parameter.padded_count());
    }
    return end;
  };
  full_count_ = 0;
  trainable_floats_ = append(full_count_, [](const Parameter& own, bool) { return own.trainable; });
  mutable_floats_ = append(full_count_, [](const Parameter& own, bool is_written) {
    return !own.trainable && is_written;
  });
  append(full_count_, [](const Parameter& own, bool is_written) {
    return !own.trainable && !is_written && !is_half(own.type);
  });
  half_count_ = has_half_copies() ? trainable_floats_ : 0;
  append(half_count_, [](const Parameter& own, bool) { return is_half(own.type); });
  place(placeholder);
}

void ParameterStore::place(const std::function<Buffer(Index bytes)>& provide) {
  const Index tail_floats = net_.forward().metrics_floats + StepMetrics::kFaultDetailFloats;
  const Index full_bytes = round_up(full_count_ * kFloatBytes, kAlignment);
  // In one piece, so that a net of which only half fits is refused before any memory is touched.
  full_ = provide(full_bytes + gradient_bytes() + tail_floats * kFloatBytes);
  gradients_ = slice_of(full_, full_bytes, DataType::Byte);
  half_ = half_count_ > 0 ? provide(half_count_ * size_of(half_type())) : nullptr;
  for (Parameter& parameter : parameters_) {
    if (parameter.is_shared) continue;
    const bool has_half = is_half(parameter.type) || (parameter.trainable && has_half_copies());
    if (!is_half(parameter.type))
      parameter.full = slice_of(full_, parameter.offset, DataType::Float32);
    if (has_half) parameter.half = slice_of(half_, parameter.offset, half_type());
  }
}

void ParameterStore::allocate() {
  for (const auto& [index, owner] : std::exchange(owners_, {}))
    take_memory(parameters_[index], *owner);
  place([this](Index bytes) { return executor_.allocate_zeros(bytes); });
  is_allocated_ = true;
}

void ParameterStore::share_weights(const ParameterStore& owner) {
  std::map<int, const Parameter*> owners;
  for (const auto& [key, layer] : layers()) {
    if (!owner.layers().contains(key)) continue;
    const std::vector<ParameterUse>& theirs = owner.of_layer(owner.layers().at(key));
    const std::string place = net_.description.layers[layer].place();
    for (std::size_t blob = 0; const ParameterUse& use : of_layer(layer)) {
      if (blob >= theirs.size() || theirs[blob].shape != use.shape) {
        fail(
            "{}: its blob {} is {}, but {} in the net whose weights it shares. Give both nets the "
            "same layer and image size, or rename it in one.",
            place, blob, use.shape,
            blob < theirs.size() ? to_string(theirs[blob].shape) : "missing");
      }
      const Parameter* const original = &owner.parameters_[theirs[blob++].parameter];
      if (owners.try_emplace(use.parameter, original).first->second != original) {
        fail(
            "{}: it ties a blob to another layer's, but the net whose weights it shares does not. "
            "Give both nets the same param names.",
            place);
      }
    }
  }
  for (const auto& [index, original] : owners) {
    take_memory(parameters_[index], *original);
    parameters_[index].trainable &= is_allocated_;
  }
  if (is_allocated_) return;
  owners_.merge(owners);
  plan();
}

Index ParameterStore::weight_bytes() const {
  return full_count_ * kFloatBytes + half_count_ * size_of(half_type());
}

Bindings ParameterStore::bindings() const {
  Bindings result{.has_read_only_weights = access_ == WeightAccess::ReadOnly,
                  .gradients = gradients(),
                  .gradient_floats = trainable_floats_};
  for (const Parameter& own : parameters_) {
    result.parameters.push_back({{.shape = own.request.shape,
                                  .type = own.type,
                                  .layout = own.request.layout,
                                  .storage = Storage::External,
                                  .address = own.address(),
                                  .half_address = is_half(own.type) ? nullptr : own.half.get()},
                                 own.trainable ? std::optional(own.offset) : std::nullopt});
  }
  return result;
}

Values ParameterStore::slices(Graph& graph, Index first, Index end) const {
  Values result{graph.external(weights() + first, {end - first})};
  if (!has_half_copies()) return result;
  result.push_back(graph.declare({.shape = {end - first},
                                  .type = half_type(),
                                  .storage = Storage::External,
                                  .address = slice_of(half_, first, half_type()).get()}));
  return result;
}

bool ParameterStore::has_half_copies() const {
  return is_half(half_type()) && !executor_.device().supports_mixed_types(half_type());
}

void ParameterStore::refresh_half_copies() {
  if (has_half_copies() && trainable_floats_ > 0)
    executor_.convert({half_.get(), half_type()}, weights(), trainable_floats_);
}

void ParameterStore::swap(float* other) {
  Stream& stream = executor_.compute();
  // Few copies, through a buffer that is small beside the weights.
  const Index piece = std::min(divide_up(mutable_floats_, 64), Index{1} << 22);
  const Buffer staging = executor_.device().allocate(piece * kFloatBytes, Memory::Device);
  for (Index first = 0; first < mutable_floats_; first += piece) {
    const Index count = std::min(piece, mutable_floats_ - first);
    stream.copy(staging.get(), weights() + first, count * kFloatBytes);
    stream.copy(weights() + first, other + first, count * kFloatBytes);
    stream.copy(other + first, staging.get(), count * kFloatBytes);
  }
  stream.synchronize();
  refresh_half_copies();
}

void ParameterStore::while_swapped(float* other, const std::function<void()>& body) {
  swap(other);
  try {
    body();
  } catch (...) {
    swap(other);
    throw;
  }
  swap(other);
}

void ParameterStore::broadcast() {
  executor_.broadcast(full_.get(), full_count_ * kFloatBytes);
  if (!half_) return;
  const Index copies = has_half_copies() ? trainable_floats_ : 0;
  executor_.broadcast(slice_of(half_, copies, half_type()).get(),
                      (half_count_ - copies) * size_of(half_type()));
  refresh_half_copies();
}

void ParameterStore::read_pieces(const ParameterUse& use, const float* arena,
                                 const ValueSink& sink) const {
  const Parameter& parameter = parameters_[use.parameter];
  const Shape& shape = parameter.request.shape;
  const Layout layout = parameter.request.layout;
  const float* const full = arena != nullptr ? arena + parameter.offset : parameter.weights();
  const Index row = layout == Layout::Plain ? 1 : shape.count(1);
  Buffer staging;  // In which 16-bit weights are widened. The first piece is the largest.
  for_each_piece(shape.count(), row, [&](Index first, Index count) {
    if (full == nullptr) {
      if (!staging) staging = executor_.device().allocate(count * kFloatBytes, Memory::Device);
      executor_.convert(elements<float>(staging),
                        TypedPointer(parameter.half.get(), parameter.type) + first, count);
    }
    std::vector<float> piece =
        executor_.download(staging ? elements<float>(staging) : full + first, count);
    if (layout != Layout::Plain)
      piece = from_layout(piece, shape.with(0, count / row), layout).values;
    sink(first, piece);
  });
}

void ParameterStore::write_pieces(const ParameterUse& use, float* arena,
                                  const ValueSource& source) {
  const Parameter& parameter = parameters_[use.parameter];
  const Shape& shape = parameter.request.shape;
  const Layout layout = parameter.request.layout;
  float* const full = arena != nullptr ? arena + parameter.offset : parameter.weights();
  const Index row = layout == Layout::Plain ? 1 : shape.count(1);
  Buffer staging;  // Through which weights that have no FP32 copy pass.
  for_each_piece(shape.count(), row, [&](Index first, Index count) {
    std::vector<float> piece(count);
    source(first, piece);
    if (layout != Layout::Plain)
      piece = to_layout({shape.with(0, count / row), std::move(piece)}, layout);
    if (full == nullptr && !staging)
      staging = executor_.device().allocate(count * kFloatBytes, Memory::Device);
    float* const place = staging ? elements<float>(staging) : full + first;
    executor_.upload(place, piece);
    if (arena == nullptr && parameter.half)
      executor_.convert(TypedPointer(parameter.half.get(), half_type()) + first, place, count);
  });
}

Tensor ParameterStore::read(const ParameterUse& use, const float* arena) const {
  Tensor tensor(use.shape);
  if (arena == nullptr || parameters_[use.parameter].trainable)
    read_pieces(use, arena, copy_to(tensor.values.data()));
  return tensor;
}

void ParameterStore::write(const ParameterUse& use, const Tensor& values, float* arena) {
  if (arena == nullptr || parameters_[use.parameter].trainable)
    write_pieces(use, arena, copy_from(values.values.data()));
}

void ParameterStore::load(const ParameterUse& use, const ValueSource& source) {
  write_pieces(use, nullptr, source);
  parameters_[use.parameter].is_given = true;
}

void ParameterStore::mark_given(int layer) {
  for (const ParameterUse& use : of_layer(layer)) parameters_[use.parameter].is_given = true;
}

bool ParameterStore::is_all_zero(const ParameterUse& use) const {
  const Parameter& parameter = parameters_[use.parameter];
  const auto are_zeros = [](std::span<const float> values) {
    return std::ranges::all_of(values, [](float value) { return value == 0; });
  };
  // The first few nearly always tell, which spares a download of the whole net.
  const Index few = std::min<Index>(use.shape.count(), 64);
  if (parameter.full && !are_zeros(executor_.download(parameter.weights(), few))) return false;
  bool is_zero = true;
  read_pieces(use, nullptr, [&](Index /*first*/, std::span<const float> piece) {
    is_zero = is_zero && are_zeros(piece);
  });
  return is_zero;
}

}  // namespace lockstep::inline net
