#include "net/net_runner.h"

#include "net/class_census.h"

namespace lockstep::inline net {

NetRunner::NetRunner(Net& net, const RunnerOptions& options)
    : net_(net), loader_(net), sinks_(net, options.writes_outputs) {
  if (!options.extracts_features) require_two_classes(net.info(), net.world());
  if (!net.info().hosts.empty()) blobs();
}

BlobCache& NetRunner::blobs() { return blobs_ ? *blobs_ : blobs_.emplace(net_, loader_, sinks_); }

bool NetRunner::varies() const {
  return net_.info().shapes_vary() || !net_.info().hosts.empty() ||
         (blobs_ && blobs_->takes_blobs());
}

PassResult NetRunner::run(const ProgramKey& key, const PassInputs& inputs, const MicroStep& step) {
  const auto previous = inputs.tops.empty() ? nullptr : last_;  // An input may lie in its memory.
  const PendingMetrics metrics = enqueue(key, inputs, step, true);
  return {last_, metrics()};
}

PendingMetrics NetRunner::enqueue_iteration(ProgramKey key, MicroStep step, bool may_recompute) {
  if (net_.info().accumulates()) key.role = PassRole::Accumulating;
  if (!net_.info().divisors.empty()) count_divisors();
  return enqueue_passes(key, step, may_recompute);
}

void NetRunner::reseed(RandomKey key) {
  loader_.seek(cursor().position);  // Its threads stop before the plans change.
  last_.reset();
  net_.reseed(key);
  loader_.seek(cursor().position);
}

void NetRunner::describe_inputs(const PassInputs& inputs, ProgramKey& key) const {
  for (const auto& [top, values] : inputs.tops) {
    const auto packing = inputs.packings.find(top);
    key.inputs[net_.info().tops[top].name] = {
        values.field(), packing != inputs.packings.end() ? packing->second.normalization : nullptr};
  }
}

// Host layers read the cache, so it holds plain floats. A program of only the layers without
// bottoms converts any other input.
void NetRunner::cache_inputs(const PassInputs& inputs) {
  ProgramKey key{.range = LayerRange{0, 0}};
  describe_inputs(inputs, key);
  for (const auto& [top, values] : inputs.tops) {
    if (!values.is_plain_floats() || inputs.packings.contains(top)) key.kept.insert(top);
  }
  const auto converted = key.kept.empty() ? nullptr : net_.run(*net_.compile(key), inputs).program;
  for (const auto& [top, values] : inputs.tops)
    blobs_->set(net_.info().tops[top].name, key.kept.contains(top) ? converted->top(top) : values);
}

std::shared_ptr<const CompiledNet> NetRunner::compile_next(ProgramKey key,
                                                           const PassInputs& inputs) {
  loader_.describe_next(key);
  if (blobs_) {
    cache_inputs(inputs);
    blobs_->prepare(key);
  } else {
    describe_inputs(inputs, key);
  }
  if (!varies()) return net_.compile(key);
  std::shared_ptr<const CompiledNet> program;
  loader_.take_input([&] {  // The net may not take the shapes of this rank's samples.
    if (key.data_fields.empty() || !net_.info().hosts.empty()) {
      program = net_.compile(key);
      return;
    }
    const auto& [layer, fields] = *key.data_fields.begin();
    at(fmt::format("{} gives {}", loader_.next_sample(layer), fields[0].shape),
       [&] { program = net_.compile(key); });
  });
  return program;
}

PendingMetrics NetRunner::enqueue(const ProgramKey& key, const PassInputs& inputs, MicroStep step,
                                  bool may_recompute) {
  last_.reset();  // So that its memory can be freed before the next program takes its own.
  last_ = compile_next(key, inputs);
  net_.executor().measured(step, "data", Timeline::Kind::Data, StreamId::Compute, [&] {
    step.scalars.position = blobs_ ? blobs_->load_batch(*last_) : loader_.deliver(*last_);
  });
  const PassInputs given =
      blobs_ ? PassInputs{blobs_->begin_pass(*last_, may_recompute), inputs.gradients} : inputs;
  PendingMetrics metrics = net_.enqueue(*last_, given, step);
  sinks_.write(*last_);
  return metrics;
}

PendingMetrics NetRunner::enqueue_passes(const ProgramKey& key, MicroStep step,
                                         bool may_recompute) {
  const int passes = net_.info().options.iter_size;
  for (int i = 0;; ++i) {
    step.first = i == 0;
    step.last = i >= passes - 1 && cursor().ends_batch();
    PendingMetrics metrics = enqueue(key, {}, step, may_recompute && step.last);
    if (step.last) return metrics;
  }
}

// See loss_divisors.h.
void NetRunner::count_divisors() {
  loader_.mark();
  if (blobs_) blobs_->mark();
  const auto rewind_to_mark = [this] {
    loader_.rewind();
    if (blobs_) blobs_->rewind();
  };
  try {
    enqueue_passes({.role = PassRole::Counting}, {}, false);
  } catch (...) {
    rewind_to_mark();
    throw;
  }
  rewind_to_mark();
}

}  // namespace lockstep::inline net
