#include "net/blob_cache.h"

#include <bit>

namespace lockstep::inline net {

bool are_identical(const Tensor& a, const Tensor& b) {
  const auto bits = [](float value) { return std::bit_cast<std::uint32_t>(value); };
  return a.shape == b.shape && std::ranges::equal(a.values, b.values, {}, bits, bits);
}

BlobCache::BlobCache(Net& net, NetLoader& loader, SinkWriter& sinks)
    : net_(net),
      info_(net.info()),
      loader_(loader),
      sinks_(sinks),
      statistics_(net.parameters(), net.executor()) {
  for (const auto& [name, tops] : info_.by_name) current_[name] = tops.front();
  for (const Blob& top : info_.forward().tops) {
    CachedBlob& blob = blobs_.emplace_back(CachedBlob{{top.value.shape()}});
    const std::optional<float> value = constant_value(info_.description.layers[top.layer].config,
                                                      top.top - info_.tops_of[top.layer].front());
    if (value) constants_.insert(top.top);
    if (value.value_or(0) != 0) blob = {TensorRef::holding(Tensor(blob.shape, *value))};
  }
}

int BlobCache::current(const std::string& name) const {
  info_.tops_named(name);
  return current_.at(name);
}

void BlobCache::set(const std::string& name, TensorRef values) {
  const int first = info_.tops_named(name).front();
  int& top = current_.at(name);
  if (info_.tops[first].is_input || constants_.contains(first)) top = first;
  blobs_[top] = {std::move(values), false, true};
}

void BlobCache::reshape() {
  ProgramKey key = batch_;
  describe_given({0, 0}, key);
  const auto graph = build_forward_graph(info_, key);
  for (const Blob& top : graph->tops) {
    if (top.value.shape() != blobs_[top.top].shape) blobs_[top.top] = {{top.value.shape()}};
  }
}

void BlobCache::carry_inputs(LayerRange range) {
  for (const auto& [name, current] : current_) {
    const int top = info_.tops_named(name).front();
    if (current == top || !is_callers(top) || !range.has(info_.tops[top].layer)) continue;
    if (!blobs_[current].is_stale && blobs_[current].shape == blobs_[top].shape)
      blobs_[top] = {blobs_[current], false, true};
  }
}

void BlobCache::forward(LayerRange range) {
  const auto is_inside = [&](const auto& dataset) { return range.has(dataset.first); };
  wants_batch_ = info_.datasets.empty() || std::ranges::any_of(info_.datasets, is_inside);
  if (wants_batch_) loader_.describe_next(batch_ = {});
  invalidate(range);
  run_layers(range, RunMode::Normal);
}

void BlobCache::take_fed_batch() {
  for (auto& [name, contents] : fed_batches_.take(feeder)) {
    const int top = info_.tops_named(name).front();
    if (!info_.tops[top].is_input) fail("a batch has \"{}\", which no Input layer gives.", name);
    const int layer = info_.tops[top].layer;
    loader_.check_labels({layer, top - info_.tops_of[layer].front()}, contents.values);
    blobs_[top] = {TensorRef::holding(std::move(contents))};
  }
}

void BlobCache::prepare(ProgramKey& key) {
  if (!feeder) carry_inputs(info_.all_layers());
  if (!info_.forward().inputs.empty()) {
    loader_.take_input([&] {
      if (feeder) take_fed_batch();
    });
  }
  if (key.role == PassRole::Counting) return prepare_counting(key);
  batch_ = {.data_fields = key.data_fields, .samples = key.samples};
  wants_batch_ = true;
  invalidate(info_.all_layers());
  // The whole pass then starts over, and takes the host layers' tops as given.
  if (!info_.hosts.empty())
    run_layers({0, info_.hosts.rbegin()->first + 1}, RunMode::FeedHostLayer);
  for (const auto& [layer, host] : info_.hosts) host->replays = false;
  describe_given(info_.all_layers(), key);
}

// A counting pass changes only the blobs that bring data, so a feeder still finds the last
// iteration's outputs in the others.
void BlobCache::prepare_counting(ProgramKey& key) {
  for (const auto& [layer, host] : info_.hosts) {
    if (info_.is_host_data_layer(layer)) run_host(layer, *host);
  }
  for (int top = 0; top < std::ssize(blobs_); ++top) {
    const TopInfo& own = info_.tops[top];
    if (own.is_input) {
      key.inputs[own.name] = {blobs_[top].field()};
    } else if (is_pinned(top) || info_.is_host_data_layer(own.layer)) {
      key.given[top] = form_of(top);
    }
  }
  const auto is_needed_host = [&](const auto& host) {
    return info_.divisors.needs_layer(host.first) && !info_.is_host_data_layer(host.first);
  };
  if (std::ranges::none_of(info_.hosts, is_needed_host)) return;
  try {
    net_.compile(key);
  } catch (const Error& error) {
    fail(
        "{} With iter_size, labels are counted before any Python layer's forward, so its reshape "
        "must give the shapes of its tops.",
        error.what());
  }
}

// Every program has all data layers. The first one after a batch's start takes it, and the others
// copy.
Index BlobCache::load_batch(const CompiledNet& program) {
  if (program.key().role == PassRole::Counting) return loader_.deliver(program);
  if (std::exchange(wants_batch_, false)) {
    position_ = loader_.deliver(program);
    batch_holder_ = program.shared_from_this();
  }
  if (!batch_holder_ || batch_holder_.get() == &program) return position_;
  for (const auto& [layer, fields] : program.forward().data_fields) {
    for (std::size_t i = 0; const Value from : batch_holder_->forward().data_fields.at(layer)) {
      const Value to = fields[i++];
      if (from.shape() != to.shape()) continue;  // The delivery of a new batch has failed.
      net_.executor().compute().copy(program.address(to), batch_holder_->address(from),
                                     info(to).bytes());
    }
  }
  return position_;
}

// Returns the tops that the program takes from the caller. Unless it only counts, they lie in its
// memory from then on.
std::map<int, TensorRef> BlobCache::hand_over(const CompiledNet& program) {
  std::map<int, TensorRef> tops;
  for (int top = 0; top < std::ssize(blobs_); ++top) {
    const bool is_given =
        program.key().given.contains(top) && program.forward().given.contains(top);
    if (!is_given && !info_.tops[top].is_input) continue;
    tops[top] = blobs_[top];
    if (program.key().role != PassRole::Counting)
      blobs_[top].values = program.array(program.forward().filled_by_caller(top)).values;
  }
  return tops;
}

std::map<int, TensorRef> BlobCache::begin_pass(const CompiledNet& program, bool may_recompute) {
  std::map<int, TensorRef> inputs = hand_over(program);
  if (program.key().role == PassRole::Counting) return inputs;
  // Reading the states waits for the device, which a step avoids unless someone will need them.
  if (may_recompute) states_before_ = read_states(program);
  const ForwardGraph& graph = program.forward();
  for (const Blob& top : graph.tops) {
    if (!inputs.contains(top.top)) blobs_[top.top] = {{top.value.shape()}, true};
  }
  for (const Blob& output : graph.outputs) {
    if (!current_.contains(output.name)) continue;
    blobs_[output.top] = {
        output.is_partial()
            ? TensorRef::viewing(output.value.shape(), net_.metrics() + output.metrics_offset)
            : program.top(output.top)};
  }
  if (on_pass) on_pass(program.key(), may_recompute);
  return inputs;
}

void BlobCache::mark() {
  fed_batches_.mark();
  for (const auto& [layer, host] : info_.hosts) {
    if (info_.is_host_data_layer(layer)) host_batches_[layer].mark();
  }
}

void BlobCache::rewind() {
  fed_batches_.rewind();
  for (auto& [layer, batches] : host_batches_) batches.rewind();
}

void BlobCache::invalidate(LayerRange range) {
  ++generation_;
  for (int top = 0; top < std::ssize(blobs_); ++top) {
    const TopInfo& own = info_.tops[top];
    if (!range.has(own.layer)) continue;
    current_.at(own.name) = top;
    if (is_pinned(top)) continue;
    blobs_[top].is_given = false;
    if (own.is_input || info_.hosts.contains(own.layer)) continue;
    blobs_[top].values.reset();
    blobs_[top].is_stale = true;
  }
}

// Runs the layers between host layers as programs, and the host layers between those.
void BlobCache::run_layers(LayerRange range, RunMode mode) {
  const bool is_normal = mode == RunMode::Normal;
  for (int first = range.first; first < range.end;) {
    const auto host = info_.hosts.lower_bound(first);
    const int end = host != info_.hosts.end() ? std::min(host->first, range.end) : range.end;
    ProgramKey key{.range = LayerRange{first, end}};
    bool has_effects = false;
    for (int layer = first; layer < end; ++layer) {
      has_effects |= is_normal && !info_.bottoms_of[layer].empty();
      for (const int top : info_.tops_of[layer]) {
        const TopInfo& own = info_.tops[top];
        const bool is_visible = is_normal && current_.at(own.name) == top;
        if (!is_callers(top) && (is_visible || own.is_read_in({end, range.end})))
          key.kept.insert(top);
      }
    }
    if (has_effects || !key.kept.empty()) run_range(std::move(key), mode);
    if (end < range.end) run_host(host->first, *host->second);
    first = end + 1;
  }
}

void BlobCache::run_host(int layer, HostStep& host) {
  exchange_parameters(layer, host);
  host.gradients.clear();
  std::vector<Tensor> bottoms;
  host.bottom_shapes.emplace();
  for (const int top : info_.bottoms_of[layer])
    host.bottom_shapes->push_back(
        bottoms.emplace_back(blobs_[top].download(net_.executor())).shape);
  const auto forward = [&] { return host.layer->forward(std::move(bottoms)); };
  loader_.take_input([&] {
    for (int i = 0; Tensor & top : host_batches_[layer].take(forward)) {
      loader_.check_labels({layer, i}, top.values);
      host.top_shapes[i] = top.shape;
      blobs_[info_.tops_of[layer][i++]] = {TensorRef::holding(std::move(top))};
    }
  });
  take_host_parameters(layer, host);
}

void BlobCache::exchange_host_parameters() {
  for (const auto& [layer, host] : info_.hosts) exchange_parameters(layer, *host);
}

void BlobCache::exchange_parameters(int layer, HostStep& host) {
  if (host.parameters.empty()) return;
  take_host_parameters(layer, host);
  for (std::size_t i = 0; const ParameterUse& use : info_.parameters.of_layer(layer))
    host.parameters[i++] = net_.parameters().read(use);
  host.layer->set_parameters(host.parameters);
}

// Takes the blobs that the layer's code has changed, as it may its running statistics.
void BlobCache::take_host_parameters(int layer, HostStep& host) {
  if (host.parameters.empty()) return;
  std::vector<Tensor> own = host.layer->parameters();
  if (!std::ranges::equal(own, host.parameters, {}, &Tensor::shape, &Tensor::shape)) {
    fail("{}: its blobs have changed in number or shape. Make them in setup.",
         info_.description.layers[layer].place());
  }
  for (std::size_t i = 0; const ParameterUse& use : info_.parameters.of_layer(layer)) {
    if (!are_identical(own[i], host.parameters[i])) net_.parameters().write(use, own[i]);
    ++i;
  }
  host.parameters = std::move(own);
}

// A cached partial sum has been summed over the ranks.
GivenTop BlobCache::form_of(int top) const {
  const bool is_sharded = info(info_.forward().tops[top].value).placement == Placement::Sharded;
  return {blobs_[top].shape, is_sharded ? Placement::Sharded : Placement::Replicated};
}

void BlobCache::describe_given(LayerRange range, ProgramKey& key) const {
  for (int top = 0; top < std::ssize(blobs_); ++top) {
    const TopInfo& own = info_.tops[top];
    const bool is_replaced = info_.hosts.contains(own.layer) ||
                             (blobs_[top].is_given && !info_.forward().tops[top].is_partial());
    if (own.is_input) {
      key.inputs[own.name] = {blobs_[top].field()};
    } else if (own.enters(range) || is_pinned(top) || (range.has(own.layer) && is_replaced)) {
      key.given[top] = form_of(top);
    }
  }
}

std::shared_ptr<const CompiledNet> BlobCache::run_range(ProgramKey key, RunMode mode,
                                                        std::map<int, TensorRef> gradients) {
  key.data_fields = batch_.data_fields;
  key.samples = batch_.samples;
  describe_given(*key.range, key);
  std::shared_ptr<const CompiledNet> program = net_.compile(key);
  if (mode == RunMode::RecomputeLocal && program->program().has_collectives()) {
    fail(
        "the last pass did not keep this blob, and computing it again takes all ranks. Call the "
        "net's recall() on each of them first.");
  }
  load_batch(*program);
  execute(*program, {hand_over(*program), std::move(gradients)}, mode);
  for (int top = 0; top < std::ssize(blobs_); ++top) {
    if (key.kept.contains(top)) {
      blobs_[top] = {program->top(top)};
    } else if (blobs_[top].is_stale && key.range->has(info_.tops[top].layer)) {
      blobs_[top].shape = program->forward().tops[top].value.shape();
    }
  }
  return program;
}

std::map<StateKey, Tensor> BlobCache::read_states(const CompiledNet& program) const {
  std::map<StateKey, Tensor> states;
  for (const auto& [key, value] : program.forward().states) states[key] = net_.states().read(key);
  return states;
}

void BlobCache::execute(const CompiledNet& program, const PassInputs& inputs, RunMode mode) {
  const MicroStep step{.scalars = {.position = position_}};
  const std::map<StateKey, Tensor> states = read_states(program);
  if (mode == RunMode::Normal) {
    for (const auto& [key, values] : states) states_before_[key] = values;
    net_.run(program, inputs, step);
    return sinks_.write(program);
  }
  for (const auto& [key, values] : states) {
    if (mode != RunMode::FeedHostLayer) net_.states().write(key, states_before_[key]);
  }
  if (!net_.is_read_only()) statistics_.save();
  const auto undo_effects = [&] {
    statistics_.restore();
    for (const auto& [key, values] : states) net_.states().write(key, values);
  };
  try {
    net_.run(program, inputs, step);
  } catch (...) {
    undo_effects();
    throw;
  }
  undo_effects();
}

}  // namespace lockstep::inline net
