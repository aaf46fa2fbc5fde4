#include "net/parameter_store.h"

#include <set>

#include "compiler/step_metrics.h"
#include "kernels/update.h"
#include "layers/traits.h"

namespace lockstep::inline net {
namespace {

constexpr Index kFloatBytes = size_of(DataType::Float32);
constexpr Index kHalfBytes = size_of(DataType::BFloat16);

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

// The size up to which parameters stay whole. Together they are at most a hundredth of the weights,
// and their exchanges would each cost more in latency than they save in memory.
Index largest_whole_size(const ParameterTable& table) {
  std::map<Index, Index> by_size;
  Index all = 0;
  for (const ParameterInfo& parameter : table.all()) {
    by_size[parameter.request.shape.count()] += parameter.request.shape.count();
    all += parameter.request.shape.count();
  }
  Index largest = 0;
  for (Index whole = 0; const auto& [size, elements] : by_size) {
    whole += elements;
    if (whole <= all / 100) largest = size;
  }
  return largest;
}

// The kinds of parameters, in the order in which they lie in an arena.
enum class ArenaPart { TrainableShares, Trainable, Written, Frozen, FrozenShares };

ArenaPart arena_part(const Parameter& own) {
  if (own.is_sharded()) return own.trainable ? ArenaPart::TrainableShares : ArenaPart::FrozenShares;
  return own.trainable    ? ArenaPart::Trainable
         : own.is_written ? ArenaPart::Written
                          : ArenaPart::Frozen;
}

DataType type_of(proto::ParamSpec::Storage storage) {
  return storage == proto::ParamSpec::BF16   ? DataType::BFloat16
         : storage == proto::ParamSpec::FP16 ? DataType::Float16
                                             : DataType::Float32;
}

Buffer slice_of(const Buffer& arena, Index offset, DataType type) {
  return {arena, arena.get() + offset * size_of(type)};
}

void take_memory(Parameter& own, const Parameter& owner) {
  own.request.shape = owner.request.shape;
  own.request.layout = owner.request.layout;
  own.type = owner.type;
  own.room = owner.room;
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
    Parameter& own = parameters_.emplace_back(Parameter{declared});
    if (own.slice) own.request.shape = own.slice->of(own.request.shape);
    own.trainable &= access == WeightAccess::Training;
    own.is_written = written.contains(i);
    own.is_precise = is_precise[i++];
    // Biases and scales are few, and keep their 32 bits. In training, so does whatever a pass would
    // otherwise read in 32 bits, so that freezing a layer does not change its results.
    if (own.is_mutable() || !is_matrix(declared.request.shape)) continue;
    const DataType asked = type_of(own.spec.storage());
    if (access == WeightAccess::ReadOnly || !own.is_precise) own.type = half_type();
    if (is_half(asked)) own.type = is_half(half_type()) ? half_type() : asked;
  }
  plan();
}

void ParameterStore::shard(Sharding sharding) {
  const int ranks = executor_.group().size();
  sharding_ = ranks > 1 ? sharding : Sharding::None;
  const Index largest_whole = largest_whole_size(table());
  for (Parameter& own : parameters_) {
    const Index count = own.request.shape.count();
    const bool is_sharded =
        sharding_ >= (own.trainable ? Sharding::Optimizer : Sharding::Weights) &&
        count > largest_whole && !own.is_written;
    own.room = is_sharded ? round_up(divide_up(count, ranks), kParameterBlock) : 0;
  }
  plan();
}

std::vector<Parameter*> ParameterStore::arena_order() {
  std::vector<Parameter*> order;
  for (auto own = parameters_.rbegin(); own != parameters_.rend(); ++own) {
    if (!own->is_shared) order.push_back(&*own);
  }
  std::ranges::stable_sort(order, {}, [](const Parameter* own) { return arena_part(*own); });
  return order;
}

void ParameterStore::plan() {
  sharded_floats_ = trainable_floats_ = mutable_floats_ = 0;
  for (Parameter* own : arena_order()) {
    if (!own->is_mutable()) break;
    own->offset = std::exchange(mutable_floats_, mutable_floats_ + own->held_count());
    if (own->trainable) trainable_floats_ = mutable_floats_;
    if (own->is_sharded()) sharded_floats_ = mutable_floats_;
  }
  lay_out_copies();  // For the sizes of the arenas.
  place(placeholder);
}

void ParameterStore::lay_out_copies() {
  for (Arena* arena : {&full_, &half_}) *arena = {arena->memory ? arena->memory : placeholder(0)};
  for (Parameter* own : arena_order()) {
    const auto append = [&](Arena& arena, DataType type, bool is_share) -> WeightCopy {
      const Index all =
          own->is_sharded() ? own->room * executor_.group().size() : own->padded_count();
      const Index first = std::exchange(arena.count, arena.count + (is_share ? own->room : all));
      if (arena_part(*own) < ArenaPart::Trainable) arena.first_whole = arena.count;
      if (arena_part(*own) <= ArenaPart::Frozen) arena.end_whole = arena.count;
      return {slice_of(arena.memory, first, type), type, is_share};
    };
    const bool has_copy = own->trainable && has_half_copies();
    const bool is_share = own->is_sharded() && sharding_ == Sharding::Weights;
    const bool is_behind_half = own->is_sharded() && has_copy && !own->is_precise;
    if (!is_half(own->type)) own->full = append(full_, own->type, is_share || is_behind_half);
    if (is_half(own->type) || has_copy)
      own->half = append(half_, has_copy ? half_type() : own->type, is_share);
  }
}

void ParameterStore::place(const std::function<Buffer(Index bytes)>& provide) {
  const Index tail_floats = net_.forward().metrics_floats + StepMetrics::kFaultDetailFloats;
  const Index full_bytes = round_up(full_.count * kFloatBytes, kAlignment);
  // In one piece, so that a net of which only half fits is refused before any memory is touched.
  full_.memory = provide(full_bytes + gradient_bytes() + tail_floats * kFloatBytes);
  gradients_ = slice_of(full_.memory, full_bytes, DataType::Byte);
  if (half_.count > 0) half_.memory = provide(half_.count * kHalfBytes);
  lay_out_copies();
}

void ParameterStore::allocate() {
  for (const auto& [index, owner] : std::exchange(owners_, {}))
    take_memory(parameters_[index], *owner);
  place([this](Index bytes) { return executor_.allocate_zeros(bytes); });
  is_allocated_ = true;
}

void ParameterStore::share_weights(const ParameterStore& owner) {
  if (is_allocated_ && owner.has_shares())
    fail("sharded weights cannot be shared. Load a snapshot, or set shard: NONE.");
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
  return full_.count * kFloatBytes + half_.count * kHalfBytes;
}

Bindings ParameterStore::bindings() const {
  Bindings result{.has_read_only_weights = access_ == WeightAccess::ReadOnly,
                  .gradients = gradients(),
                  .gradient_floats = trainable_floats_,
                  .sharded_floats = sharded_floats_};
  for (const Parameter& own : parameters_) {
    ParameterBinding& binding = result.parameters.emplace_back(
        ParameterBinding{{.shape = own.request.shape,
                          .type = own.type,
                          .layout = own.request.layout,
                          .storage = Storage::External,
                          .address = own.master().memory.get(),
                          .half_address = is_half(own.type) ? nullptr : own.half.memory.get()},
                         own.trainable ? std::optional(own.offset) : std::nullopt,
                         own.room});
    for (const WeightCopy* copy : {&own.full, &own.half}) {
      if (copy->is_share) binding.shares.push_back(copy->memory.get());
    }
  }
  return result;
}

std::vector<WeightRun> ParameterStore::runs(Index first, Index end) const {
  std::vector<WeightRun> result;
  for (auto own = parameters_.rbegin(); own != parameters_.rend(); ++own) {
    if (!own->is_sharded() || !own->trainable || own->offset < first || own->offset >= end)
      continue;
    const auto share_of = [&](const WeightCopy& copy) {
      return copy ? copy.numbers() + (copy.is_share ? 0 : rank() * own->room) : TypedPointer();
    };
    result.push_back({own->offset, own->room, static_cast<float*>(share_of(own->full).address),
                      share_of(own->half), &*own});
  }
  first = std::max(first, sharded_floats_);
  if (first >= end) return result;
  const Index skipped = first - sharded_floats_;
  const TypedPointer halves(half_.memory.get(), half_type());
  result.push_back({first, end - first, elements<float>(full_.memory) + full_.first_whole + skipped,
                    has_half_copies() ? halves + half_.first_whole + skipped : TypedPointer()});
  return result;
}

Values ParameterStore::whole_copies(Graph& graph, const Parameter& parameter) const {
  Values copies;
  for (const WeightCopy* copy : {&parameter.full, &parameter.half}) {
    if (!*copy || copy->is_share) continue;
    copies.push_back(graph.declare({.shape = {parameter.room * graph.ranks()},
                                    .type = copy->type,
                                    .storage = Storage::External,
                                    .address = copy->memory.get()}));
  }
  return copies;
}

bool ParameterStore::has_half_copies() const {
  return is_half(half_type()) && !executor_.device().supports_mixed_types(half_type());
}

void ParameterStore::copy_weights_to(float* other) const {
  for (const WeightRun& run : runs(0, mutable_floats_))
    executor_.compute().copy(other + run.offset, run.weights, run.floats * kFloatBytes);
}

void ParameterStore::swap(float* other) {
  Stream& stream = executor_.compute();
  // Few copies, through a buffer that is small beside the weights.
  const Index piece = std::min(divide_up(mutable_floats_, 64), Index{1} << 22);
  const Buffer staging = executor_.device().allocate(piece * kFloatBytes, Memory::Device);
  for (const WeightRun& run : runs(0, mutable_floats_)) {
    for (Index first = 0; first < run.floats; first += piece) {
      const Index bytes = std::min(piece, run.floats - first) * kFloatBytes;
      stream.copy(staging.get(), run.weights + first, bytes);
      stream.copy(run.weights + first, other + run.offset + first, bytes);
      stream.copy(other + run.offset + first, staging.get(), bytes);
    }
  }
  stream.synchronize();
  for (const WeightRun& run : runs(0, trainable_floats_)) {
    if (run.half.is_given()) executor_.convert(run.half, run.weights, run.floats);
  }
  is_gathered_ = false;
}

// An exception may be one rank's alone, so no collective follows it.
void ParameterStore::while_swapped(float* other, const std::function<void()>& body) {
  swap(other);
  try {
    gather();
    body();
  } catch (...) {
    swap(other);
    throw;
  }
  swap(other);
  gather();
}

void ParameterStore::broadcast() {
  for (const auto& [arena, size] : {std::pair{&full_, kFloatBytes}, {&half_, kHalfBytes}}) {
    executor_.broadcast(arena->memory.get() + arena->first_whole * size,
                        (arena->end_whole - arena->first_whole) * size);
  }
  is_gathered_ = false;
  gather();
}

void ParameterStore::gather() {
  if (std::exchange(is_gathered_, true)) return;
  for (const Parameter& own : parameters_) {
    for (const WeightCopy* copy : {&own.full, &own.half}) {
      if (own.is_sharded() && *copy && !copy->is_share)
        executor_.all_gather(copy->numbers(), own.room);
    }
  }
}

}  // namespace lockstep::inline net
