// What the caller sees. workbench_passes.cpp has how programs and host layers are run.
#include "net/workbench.h"

#include <bit>

#include "net/host_layer.h"

namespace lockstep::inline net {
namespace {

std::optional<float> dummy_constant(const proto::LayerParameter& layer, int top) {
  if (layer.type() != "DummyData") return std::nullopt;
  const auto& fillers = layer.dummy_data_param().data_filler();
  if (fillers.empty()) return 0;
  const proto::FillerParameter& filler = fillers[fillers.size() == 1 ? 0 : top];
  return filler.type() == "constant" ? std::optional(filler.value()) : std::nullopt;
}

}  // namespace

Workbench::Workbench(Net& net)
    : net_(net),
      parts_(net.parts_),
      executor_(net.executor_),
      map_(parts_, net.outline()),
      statistics_(parts_.parameters, executor_) {
  for (const Blob& top : net.outline().tops) slots_.push_back({{top.value.shape()}});
  for (const auto& [name, tops] : map_.by_name) shown_[name] = tops.front();
  for (const auto& [layer, host] : parts_.hosts) host->wanted = map_.propagates[layer];
  for (int top = 0; top < std::ssize(slots_); ++top) {
    const int layer = map_.tops[top].layer;
    const auto value =
        dummy_constant(parts_.description.layers[layer].config, top - map_.tops_of[layer].front());
    if (!value) continue;
    constants_.insert(top);
    if (*value != 0) slots_[top] = {hold(Tensor(slots_[top].shape, *value))};
  }
}

bool Workbench::are_same(const Tensor& a, const Tensor& b) {
  const auto bits = [](float value) { return std::bit_cast<std::uint32_t>(value); };
  return a.shape == b.shape && std::ranges::equal(a.values, b.values, {}, bits, bits);
}

Workbench::Held Workbench::hold(Tensor contents) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(contents.values));
  return {std::move(contents.shape), {owner, owner->data()}};
}

Workbench::Held Workbench::hold(const CompiledNet& program, Value value) {
  return {value.shape(), {program.shared_from_this(), program.program().address(value.id())}};
}

Tensor Workbench::read(const Held& held) const {
  if (!held.values) return Tensor(held.shape);
  return {held.shape, executor_.download(held.values.get(), held.shape.count())};
}

const Shape& Workbench::shape(const std::string& name) const {
  map_.named(name);
  return slots_[shown_.at(name)].shape;
}

Tensor Workbench::values(const std::string& name) {
  map_.named(name);
  recall(shown_.at(name));
  return read(slots_[shown_.at(name)]);
}

Tensor Workbench::gradient(const std::string& name) {
  const Shape own = shape(name);
  if (map_.tops[shown_.at(name)].needs_gradient) recall_gradients(Purpose::Recall);
  const auto found = gradients_.find(name);
  if (found != gradients_.end() && found->second.shape == own) return read(found->second);
  return Tensor(own, net_.outline().tops[shown_.at(name)].loss_weight);
}

// A caller that cannot tell whether it has changed a blob writes it back, and that must not count.
void Workbench::set_values(const std::string& name, Tensor contents) {
  const int first = map_.named(name).front();
  int& top = shown_.at(name);
  if (!map_.tops[top].is_input && !slots_[top].is_stale && are_same(read(slots_[top]), contents))
    return;
  if (map_.tops[first].is_input || constants_.contains(first)) top = first;
  slots_[top] = {hold(std::move(contents)), false, true};
}

void Workbench::set_gradient(const std::string& name, Tensor contents) {
  if (!are_same(gradient(name), contents)) gradients_[name] = {hold(std::move(contents))};
}

Tensor Workbench::recurrent_state(std::pair<int, int> key) const {
  if (carried_.contains(key)) return read(carried_.at(key).after);
  return Tensor(net_.outline().states.at(key).shape());
}

void Workbench::set_recurrent_state(std::pair<int, int> key, Tensor contents) {
  carried_[key].after = hold(std::move(contents));
}

// A Python layer's one number is taken for such a result.
bool Workbench::is_loss_or_metric(const std::string& name) const {
  const Blob& top = net_.outline().tops[map_.named(name).back()];
  const bool is_hosts_number = parts_.hosts.contains(top.layer) &&
                               !map_.bottoms_of[top.layer].empty() &&
                               top.value.shape().count() == 1;
  return top.is_share || top.metric || is_hosts_number;
}

void Workbench::show_test_results(const std::vector<Output>& results) {
  for (const Output& result : results) {
    if (shown_.contains(result.name) && is_loss_or_metric(result.name))
      slots_[shown_.at(result.name)] = {hold(result.value)};
  }
}

// As in Caffe, an input holds what layers have made of it in place. So it does not matter that
// set_values cannot tell a write of just those values from none.
void Workbench::carry_inputs(LayerRange range) {
  for (const auto& [name, shown] : shown_) {
    const int top = map_.named(name).front();
    if (shown == top || !is_callers(top) || !range.has(map_.tops[top].layer)) continue;
    if (!slots_[shown].is_stale && slots_[shown].shape == slots_[top].shape)
      slots_[top] = {slots_[shown], false, true};
  }
}

void Workbench::reshape() {
  Request request = batch_;
  describe_given({0, 0}, request);
  const NetGraph graph(parts_, request);
  for (std::size_t top = 0; top < slots_.size(); ++top) {
    const Shape& wanted = graph.tops[top].value.shape();
    if (wanted != slots_[top].shape) slots_[top] = {{wanted}};
  }
}

void Workbench::forward(LayerRange range) {
  carry_inputs(range);
  for (int top = 0; top < std::ssize(slots_); ++top) {
    if (!map_.tops[top].enters(range)) continue;
    const int shown = shown_.at(map_.tops[top].name);
    recall(shown, Purpose::Repeat);
    if (shown != top) slots_[top] = {slots_[shown], false, true};
  }
  const auto is_inside = [&](const auto& source) { return range.has(source.first); };
  wants_batch_ = parts_.sources.empty() || std::ranges::any_of(parts_.sources, is_inside);
  if (wants_batch_) batch_ = net_.for_next_batch({});
  has_weights_of_pass_ = gradients_are_stale_ = false;
  for (auto& [name, gradient] : gradients_) gradient.readers_from = -1;
  run_layers(range, Purpose::Show);
}

void Workbench::backward(LayerRange range) {
  gradients_are_stale_ = false;
  for (int top = 0; top < std::ssize(slots_); ++top) {
    if (map_.tops[top].enters(range)) recall(top, Purpose::Repeat);
  }
  run_backward(range, true, Purpose::Repeat);
}

void Workbench::run_backward(LayerRange range, bool learns, Purpose purpose) {
  NetPart part{.first = range.first, .end = range.end, .learns = learns};
  for (const auto& [name, all] : map_.by_name) {
    std::vector<int> tops;
    std::ranges::copy_if(all, std::back_inserter(tops), [&](int top) {
      return range.has(map_.tops[top].layer) || map_.tops[top].enters(range);
    });
    if (tops.empty()) continue;
    const TopMap::Top& earliest = map_.tops[tops.front()];
    if (earliest.needs_gradient && earliest.is_read_in(range))
      part.kept_gradients.insert(tops.front());
    const auto given = gradients_.find(name);
    if (given == gradients_.end() || given->second.shape != slots_[tops.back()].shape) continue;
    if (!map_.tops[tops.back()].is_read_in(range) || given->second.readers_from >= range.end)
      part.fed_gradients.insert(tops.back());
  }
  for (const auto& [layer, host] : parts_.hosts) host->replays = !learns;
  const auto program = run_part(part, Work::Backward, purpose);
  for (const int top : part.kept_gradients) {
    gradients_[map_.tops[top].name] = {hold(*program, program->kept_gradient(top_key(top))),
                                       map_.tops[top].enters(range) ? range.first : -1};
  }
}

void Workbench::recall_all() {
  for (int top = static_cast<int>(slots_.size()) - 1; top >= 0; --top) {
    if (shown_.at(map_.tops[top].name) == top) recall(top, Purpose::Repeat);
  }
  recall_gradients(Purpose::Repeat);
}

void Workbench::recall(int top, Purpose purpose) {
  if (!slots_[top].is_stale) return;
  // Who asks twice will ask for more. But the later layers may need the other ranks.
  const bool takes_all = recalls_++ > 0 && parts_.ranks == 1;
  LayerRange range{map_.tops[top].layer, map_.tops[top].layer + 1};
  for (int other = static_cast<int>(slots_.size()) - 1; other >= 0; --other) {
    if (!slots_[other].is_stale) continue;
    const TopMap::Top& own = map_.tops[other];
    if (takes_all && shown_.at(own.name) == other) range.end = std::max(range.end, own.layer + 1);
    if (own.enters(range)) range.first = own.layer;
  }
  NetPart part{.first = range.first, .end = range.end, .kept = {top}};
  for (const auto& [name, shown] : shown_) {
    const bool is_local = parts_.ranks == 1 || !net_.outline().tops[shown].is_share;
    if (slots_[shown].is_stale && range.has(map_.tops[shown].layer) && is_local)
      part.kept.insert(shown);
  }
  with_weights_of_pass([&] { run_part(part, Work::Forward, purpose); });
}

void Workbench::recall_gradients(Purpose purpose) {
  if (!gradients_are_stale_) return;
  with_weights_of_pass([&] { run_backward(all_layers(), false, purpose); });
  gradients_are_stale_ = false;
}

void Workbench::with_weights_of_pass(const std::function<void()>& body) {
  if (!has_weights_of_pass_) return body();
  ParameterStore& parameters = parts_.parameters;
  const std::vector<float> current = executor_.download(parameters.weights(), parameters.floats());
  parameters.assign({elements<float>(weights_of_pass_), current.size()});
  try {
    body();
  } catch (...) {
    parameters.assign(current);
    throw;
  }
  parameters.assign(current);
}

}  // namespace lockstep::inline net
