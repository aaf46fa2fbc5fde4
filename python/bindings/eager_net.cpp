#include "eager_net.h"

namespace lockstep::python {

EagerNet::EagerNet(NetRunner& runner, bool keeps_weights_of_pass)
    : net_(runner.net()),
      info_(net_.info()),
      loader_(runner.loader()),
      blobs_(runner.blobs()),
      keeps_weights_of_pass_(keeps_weights_of_pass && !net_.parameters().has_shares()) {
  blobs_.on_pass = std::bind_front(&EagerNet::note_pass, this);
}

EagerNet::~EagerNet() {
  blobs_.on_pass = nullptr;
  net_.executor().synchronize_noexcept();
}

// A pass over the whole net is about to run.
void EagerNet::note_pass(const ProgramKey& key, bool may_recompute) {
  gradients_.clear();
  gradients_are_stale_ = key.mode != Mode::Forward;
  if (key.mode != Mode::Update || !may_recompute || !keeps_weights_of_pass_) return;
  const Index bytes = net_.parameters().mutable_floats() * size_of(DataType::Float32);
  if (!weights_of_pass_) weights_of_pass_ = net_.executor().allocate_zeros(bytes);
  net_.parameters().copy_weights_to(elements<float>(weights_of_pass_));
  saved_generation_ = blobs_.generation();
}

Tensor EagerNet::values(const std::string& name) {
  const int top = blobs_.current(name);
  recompute(top, RunMode::RecomputeLocal);
  return blobs_[top].download(net_.executor());
}

Tensor EagerNet::gradient(const std::string& name) {
  const int top = blobs_.current(name);
  const Shape own = blobs_[top].shape;
  if (info_.tops[top].needs_gradient) recompute_gradients(RunMode::RecomputeLocal);
  const auto found = gradients_.find(name);
  if (found != gradients_.end() && found->second.shape == own)
    return found->second.download(net_.executor());
  return Tensor(own, info_.forward().tops[top].loss_weight);
}

// A caller that cannot tell whether it has changed a blob writes it back, and that must not count.
void EagerNet::set_values(const std::string& name, Tensor contents) {
  const int top = blobs_.current(name);
  if (!info_.tops[top].is_input && !blobs_[top].is_stale &&
      are_identical(blobs_[top].download(net_.executor()), contents))
    return;
  blobs_.set(name, TensorRef::holding(std::move(contents)));
}

void EagerNet::set_gradient(const std::string& name, Tensor contents) {
  if (!are_identical(gradient(name), contents))
    gradients_[name] = {TensorRef::holding(std::move(contents))};
}

// A Python layer's top of one number is taken for a loss or a metric too.
bool EagerNet::is_loss_or_metric(const std::string& name) const {
  const Blob& top = info_.forward().tops[info_.tops_named(name).back()];
  const bool is_hosts_number = info_.hosts.contains(top.layer) &&
                               !info_.bottoms_of[top.layer].empty() &&
                               top.value.shape().count() == 1;
  return top.is_partial() || top.metric || is_hosts_number;
}

void EagerNet::show_test_results(const std::vector<Output>& results) {
  for (const Output& result : results) {
    if (info_.by_name.contains(result.name) && is_loss_or_metric(result.name))
      blobs_[blobs_.current(result.name)] = {TensorRef::holding(result.value)};
  }
}

void EagerNet::forward(LayerRange range) {
  blobs_.carry_inputs(range);
  for (int top = 0; top < std::ssize(info_.tops); ++top) {
    if (!info_.tops[top].enters(range)) continue;
    const int current = blobs_.current(info_.tops[top].name);
    recompute(current, RunMode::RecomputeAllRanks);
    if (current != top) blobs_[top] = {blobs_[current], false, true};
  }
  gradients_are_stale_ = false;
  for (auto& [name, gradient] : gradients_) gradient.readers_from = -1;
  blobs_.forward(range);
}

void EagerNet::backward(LayerRange range) {
  gradients_are_stale_ = false;
  for (int top = 0; top < std::ssize(info_.tops); ++top) {
    if (info_.tops[top].enters(range)) recompute(top, RunMode::RecomputeAllRanks);
  }
  run_backward(range, true, RunMode::RecomputeAllRanks);
}

void EagerNet::run_backward(LayerRange range, bool trains, RunMode mode) {
  ProgramKey key{.mode = Mode::Backward, .range = range, .has_parameter_gradients = trains};
  std::map<int, TensorRef> seeds;
  for (const auto& [name, all] : info_.by_name) {
    std::vector<int> tops;
    std::ranges::copy_if(all, std::back_inserter(tops), [&](int top) {
      return range.has(info_.tops[top].layer) || info_.tops[top].enters(range);
    });
    if (tops.empty()) continue;
    const TopInfo& earliest = info_.tops[tops.front()];
    if (earliest.needs_gradient && earliest.is_read_in(range))
      key.kept_gradients.insert(tops.front());

    const int last = tops.back();
    const auto given = gradients_.find(name);
    if (given == gradients_.end() || given->second.shape != blobs_[last].shape) continue;
    if (info_.tops[last].is_read_in(range) && given->second.readers_from < range.end) continue;
    Tensor seed = given->second.download(net_.executor());
    // The program adds the loss_weight, which the gradient of a loss includes.
    if (given->second.readers_from < 0 && range.has(info_.tops[last].layer)) {
      for (float& value : seed.values) value -= info_.forward().tops[last].loss_weight;
    }
    key.fed_gradients.insert(last);
    seeds[last] = TensorRef::holding(std::move(seed));
  }
  for (const auto& [layer, host] : info_.hosts) host->replays = !trains;
  const auto program = blobs_.run_range(key, mode, std::move(seeds));
  for (const int top : key.kept_gradients) {
    gradients_[info_.tops[top].name] = {program->gradient(top),
                                        info_.tops[top].enters(range) ? range.first : -1};
  }
}

void EagerNet::recompute_all() {
  for (int top = static_cast<int>(info_.tops.size()) - 1; top >= 0; --top) {
    if (blobs_.current(info_.tops[top].name) == top) recompute(top, RunMode::RecomputeAllRanks);
  }
  recompute_gradients(RunMode::RecomputeAllRanks);
}

void EagerNet::recompute(int top, RunMode mode) {
  if (!blobs_[top].is_stale) return;
  // From the second request on, it recomputes all stale blobs at once. Only on one rank: later
  // layers may have collectives.
  const bool is_alone = info_.options.ranks == 1;
  const bool takes_all =
      std::exchange(recomputed_generation_, blobs_.generation()) == blobs_.generation() && is_alone;
  LayerRange range{info_.tops[top].layer, info_.tops[top].layer + 1};
  for (int other = static_cast<int>(info_.tops.size()) - 1; other >= 0; --other) {
    if (!blobs_[other].is_stale) continue;
    const TopInfo& own = info_.tops[other];
    if (takes_all && blobs_.current(own.name) == other)
      range.end = std::max(range.end, own.layer + 1);
    if (own.enters(range)) range.first = own.layer;
  }
  ProgramKey key{.kept = {top}, .range = range};
  for (const auto& [name, current] : blobs_.current_tops()) {
    const bool is_local = is_alone || !info_.forward().tops[current].is_partial();
    if (blobs_[current].is_stale && range.has(info_.tops[current].layer) && is_local)
      key.kept.insert(current);
  }
  with_weights_of_pass([&] { blobs_.run_range(key, mode); });
}

void EagerNet::recompute_gradients(RunMode mode) {
  if (!gradients_are_stale_) return;
  with_weights_of_pass([&] { run_backward(info_.all_layers(), false, mode); });
  gradients_are_stale_ = false;
}

void EagerNet::with_weights_of_pass(const std::function<void()>& body) {
  if (net_.parameters().has_shares())
    fail("the weights are sharded, so only a pass's outputs can be read. Set shard: NONE.");
  if (saved_generation_ != blobs_.generation()) return body();
  net_.parameters().while_swapped(elements<float>(weights_of_pass_), body);
}

}  // namespace lockstep::python
