// How a workbench runs programs, and the host layers between them.
#include "net/host_layer.h"
#include "net/report.h"
#include "net/workbench.h"

namespace lockstep::inline net {
namespace {

Index float_bytes(Index count) { return count * size_of(DataType::Float32); }

}  // namespace

void Workbench::take_fed_batch() {
  for (auto& [name, contents] : fed_batches_.take(feeder)) {
    const int top = map_.named(name).front();
    if (!map_.tops[top].is_input) fail("a batch has \"{}\", which no Input layer gives.", name);
    const int layer = map_.tops[top].layer;
    net_.check_labels(layer, top - map_.tops_of[layer].front(), contents.values);
    slots_[top] = {hold(std::move(contents))};
  }
}

void Workbench::prepare(Request& request) {
  if (!feeder) carry_inputs(all_layers());
  if (!net_.outline().inputs.empty()) {
    net_.take_input([&] {
      if (feeder) take_fed_batch();
    });
  }
  if (request.role == PassRole::Counting) return prepare_counting(request);
  batch_ = {.source_fields = request.source_fields, .samples = request.samples};
  run_host_layers();
  describe_given(all_layers(), request);
  is_prepared_ = true;
}

// The whole pass then starts over, and takes their tops as given.
void Workbench::run_host_layers() {
  wants_batch_ = true;
  has_weights_of_pass_ = false;
  outdate(all_layers());
  if (!parts_.hosts.empty()) run_layers({0, parts_.hosts.rbegin()->first + 1}, Purpose::Preview);
  for (const auto& [layer, host] : parts_.hosts) host->replays = false;
}

Index Workbench::load_whole(const CompiledNet& program) {
  if (program.request().role == PassRole::Counting) return load_counting(program);
  if (!std::exchange(is_prepared_, false)) {  // The caller has filled the program's inputs.
    for (const auto& [name, value] : program.source().inputs)
      slots_[map_.named(name).front()] = {hold(program, value)};
    batch_ = {.source_fields = program.request().source_fields,
              .samples = program.request().samples};
    run_host_layers();
  }
  load(program, Purpose::Show);
  note_whole(program);
  if (!std::exchange(keeps_weights_, false)) return position_;
  const Index bytes = float_bytes(parts_.parameters.floats());
  if (!weights_of_pass_) weights_of_pass_ = executor_.allocate_zeros(bytes);
  executor_.compute().copy(weights_of_pass_.get(), parts_.parameters.weights(), bytes);
  has_weights_of_pass_ = true;
  return position_;
}

void Workbench::note_whole(const CompiledNet& program) {
  const NetGraph& graph = program.source();
  for (int top = 0; top < std::ssize(slots_); ++top) {
    if (map_.tops[top].is_input || graph.given.contains(top)) continue;
    slots_[top] = {{graph.tops[top].value.shape()}, true};
  }
  const float* next = parts_.parameters.report() + report::kOutputs;
  for (const Blob& output : graph.outputs) {
    const Shape& shape = output.value.shape();
    const float* share = std::exchange(next, next + (output.is_share ? shape.count() : 0));
    if (!shown_.contains(output.name)) continue;
    slots_[shown_.at(output.name)] = {output.is_share
                                          ? Held{shape, {program.shared_from_this(), share}}
                                          : hold(program, program.kept(output.name))};
  }
  gradients_.clear();
  gradients_are_stale_ = program.request().work != Work::Forward;
}

void Workbench::outdate(LayerRange range) {
  recalls_ = 0;
  for (int top = 0; top < std::ssize(slots_); ++top) {
    const TopMap::Top& own = map_.tops[top];
    if (!range.has(own.layer)) continue;
    shown_.at(own.name) = top;
    if (is_pinned(top)) continue;
    slots_[top].is_given = false;
    if (own.is_input || parts_.hosts.contains(own.layer)) continue;
    slots_[top].values.reset();
    slots_[top].is_stale = true;
  }
}

void Workbench::run_layers(LayerRange range, Purpose purpose) {
  const bool shows = purpose == Purpose::Show;
  if (shows) outdate(range);
  for (int first = range.first; first < range.end;) {
    const auto host = parts_.hosts.lower_bound(first);
    NetPart part{first, host != parts_.hosts.end() ? std::min(host->first, range.end) : range.end};
    bool has_effects = false;
    for (int layer = part.first; layer < part.end; ++layer) {
      has_effects |= shows && !map_.bottoms_of[layer].empty();
      for (const int top : map_.tops_of[layer]) {
        const TopMap::Top& own = map_.tops[top];
        const bool is_shown = shows && shown_.at(own.name) == top;
        if (!is_callers(top) && (is_shown || own.is_read_in({part.end, range.end})))
          part.kept.insert(top);
      }
    }
    if (has_effects || !part.kept.empty()) run_part(part, Work::Forward, purpose);
    if (part.end < range.end) run_host(host->first, *host->second);
    first = part.end + 1;
  }
}

void Workbench::run_host(int layer, HostStep& host) {
  exchange_parameters(layer, host);
  std::vector<Tensor> bottoms;
  host.bottom_shapes.emplace();
  for (const int top : map_.bottoms_of[layer])
    host.bottom_shapes->push_back(bottoms.emplace_back(read(slots_[top])).shape);
  const auto forward = [&] { return host.layer->forward(std::move(bottoms)); };
  net_.take_input([&] {
    for (int i = 0; Tensor & top : host_batches_[layer].take(forward)) {
      net_.check_labels(layer, i, top.values);
      host.top_shapes[i] = top.shape;
      slots_[map_.tops_of[layer][i++]] = {hold(std::move(top))};
    }
  });
  take_host_parameters(layer, host);
}

void Workbench::exchange_host_parameters() {
  for (const auto& [layer, host] : parts_.hosts) exchange_parameters(layer, *host);
}

void Workbench::exchange_parameters(int layer, HostStep& host) {
  if (host.parameters.empty()) return;
  take_host_parameters(layer, host);
  for (std::size_t i = 0; i < host.parameters.size(); ++i)
    host.parameters[i] = parts_.parameters.read(parts_.parameters.of_layer(layer)[i]);
  host.layer->set_parameters(host.parameters);
}

// Those that the layer's code has changed, as it may its running statistics.
void Workbench::take_host_parameters(int layer, HostStep& host) {
  if (host.parameters.empty()) return;
  const std::string place = parts_.description.layers[layer].place();
  std::vector<Tensor> own = host.layer->parameters();
  if (!std::ranges::equal(own, host.parameters, {}, &Tensor::shape, &Tensor::shape))
    fail("{}: its blobs have changed in number or shape. Make them in setup.", place);
  for (std::size_t i = 0; const ParameterUse& use : parts_.parameters.of_layer(layer)) {
    if (parts_.parameters.all()[use.parameter].weights == nullptr)
      fail("{}: a model keeps its blobs in 16 bits alone. Use the precision FP32.", place);
    if (!are_same(own[i], host.parameters[i])) parts_.parameters.write(use, own[i]);
    ++i;
  }
  host.parameters = std::move(own);
}

void Workbench::describe_given(LayerRange range, Request& request) const {
  for (int top = 0; top < std::ssize(slots_); ++top) {
    const TopMap::Top& own = map_.tops[top];
    const Blob& outlined = net_.outline().tops[top];
    const bool is_replaced =
        parts_.hosts.contains(own.layer) || (slots_[top].is_given && !outlined.is_share);
    if (own.is_input) {
      request.input_shapes[own.name] = slots_[top].shape;
    } else if (own.enters(range) || is_pinned(top) || (range.has(own.layer) && is_replaced)) {
      request.given[top] = {slots_[top].shape, info(outlined.value).per_rank && !outlined.is_share};
    }
  }
}

void Workbench::load(const CompiledNet& program, Purpose purpose) {
  load_batch(program);
  load_states(program, purpose);
  std::map<int, Value> wanted = program.source().given;
  for (const auto& [name, value] : program.source().inputs)
    wanted[map_.named(name).front()] = value;
  for (const auto& [top, value] : wanted) {
    const bool is_needed =
        !program.request().part || map_.tops[top].is_input || program.request().given.contains(top);
    if (!is_needed) continue;
    if (slots_[top].shape != value.shape()) {
      fail("{}: its top \"{}\" came out as {}, but its reshape gave {}. Run this net as a Net.",
           parts_.description.layers[map_.tops[top].layer].place(), map_.tops[top].name,
           slots_[top].shape, value.shape());
    }
    copy_in(slots_[top], program, value);
    slots_[top].values = hold(program, value).values;
  }
}

void Workbench::load_states(const CompiledNet& program, Purpose purpose) {
  // Reading waits for the device, which a step does not do for a pass that nobody will recall.
  const bool may_repeat = program.request().work != Work::Update || keeps_weights_;
  for (const auto& [key, value] : program.source().states) {
    auto& [before, after] = carried_[key];
    if (after.shape != value.shape()) before = after = {value.shape()};
    if (purpose != Purpose::Show || may_repeat) after = hold(read(after));
    const bool repeats = purpose == Purpose::Repeat || purpose == Purpose::Recall;
    copy_in(repeats ? before : after, program, value);
    if (purpose != Purpose::Show) continue;
    if (may_repeat) before = after;
    after = hold(program, value);
  }
}

// Every program has all sources. The first one after a batch's start takes it, and the others copy.
void Workbench::load_batch(const CompiledNet& program) {
  if (std::exchange(wants_batch_, false)) {
    position_ = net_.take_batch(program);
    batch_holder_ = program.shared_from_this();
  }
  if (!batch_holder_ || batch_holder_.get() == &program) return;
  for (const auto& [layer, fields] : program.source().source_fields) {
    for (std::size_t i = 0; const Value from : batch_holder_->source().source_fields.at(layer)) {
      const Value to = fields[i++];
      if (from.shape() != to.shape()) continue;  // The delivery of a new batch has failed.
      executor_.compute().copy(program.program().address(to.id()),
                               batch_holder_->program().address(from.id()), info(to).bytes());
    }
  }
}

void Workbench::copy_in(const Held& held, const CompiledNet& program, Value destination) {
  float* const address = program.program().address(destination.id());
  const Index bytes = float_bytes(held.shape.count());
  if (!held.values) return executor_.compute().clear(address, bytes);
  if (held.values.get() != address)
    executor_.upload(address, {held.values.get(), static_cast<std::size_t>(held.shape.count())});
}

std::shared_ptr<CompiledNet> Workbench::run_part(const NetPart& part, Work work, Purpose purpose) {
  Request request = batch_;
  request.work = work;
  request.part = part;
  describe_given({part.first, part.end}, request);
  auto program = net_.compile(request);
  if (purpose == Purpose::Recall &&
      std::ranges::any_of(program->program().steps(), &Step::is_collective)) {
    fail(
        "the last pass did not keep this blob, and computing it again takes all ranks. Call the "
        "net's recall() on each of them first.");
  }
  load(*program, purpose);
  for (const int top : part.fed_gradients) {
    Tensor seed = read(gradients_.at(map_.tops[top].name));
    // The program adds the loss_weight, which the gradient of a loss includes.
    if (gradients_.at(map_.tops[top].name).readers_from < 0) {
      for (float& value : seed.values) value -= program->source().tops[top].loss_weight;
    }
    program->set_gradient(top_key(top), seed);
  }
  execute(*program, purpose);
  for (int top = 0; top < std::ssize(slots_); ++top) {
    if (part.kept.contains(top)) {
      slots_[top] = {hold(*program, program->kept(top_key(top)))};
    } else if (slots_[top].is_stale && LayerRange{part.first, part.end}.has(map_.tops[top].layer)) {
      slots_[top].shape = program->source().tops[top].value.shape();
    }
  }
  return program;
}

void Workbench::execute(const CompiledNet& program, Purpose purpose) {
  // A session's statistics are those of a model that other sessions are reading.
  const bool keeps_statistics = purpose != Purpose::Show && !parts_.settings.is_frozen;
  MicroStep pass;
  pass.scalars.position = position_;
  if (keeps_statistics) statistics_.save();
  try {
    executor_.run(program.program(), pass);
  } catch (...) {
    statistics_.restore();
    throw;
  }
  statistics_.restore();
  if (purpose == Purpose::Show) net_.data().write_out(program);
  program.raise_own_faults();
}

}  // namespace lockstep::inline net
