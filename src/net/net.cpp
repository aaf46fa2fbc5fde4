#include "net/net.h"

#include <glog/logging.h>

#include "compiler/sample_mixing.h"
#include "distributed/agreement.h"
#include "net/class_names.h"
#include "net/label_fault.h"
#include "net/memory_budget.h"

namespace lockstep::inline net {
namespace {

std::shared_ptr<Executor> make_executor(const NetDescription& net, const Context& context,
                                        const NetSetup& setup) {
  return std::make_shared<Executor>(
      *context.device, setup.tensor_group != nullptr ? *setup.tensor_group : context.world,
      precision_for(setup.compile.precision, net, *context.device), setup.compile.deterministic);
}

NetOptions on_rank(NetOptions options, const Context& context) {
  options.rank = context.world.rank();
  options.ranks = context.world.size();
  options.loader_threads = context.loader_threads;
  return options;
}

// Otherwise the ranks would train different nets, or add up arenas of different layouts.
void require_same_net(ProcessGroup& world, const NetInfo& net) {
  if (world.size() == 1) return;
  std::vector<ConfigEntry> layers;
  std::vector<ConfigEntry> sizes;
  std::vector<ConfigEntry> blobs;
  for (int i = 0; const LayerDescription& layer : net.description.layers) {
    layers.push_back({layer.place(), to_prototxt(layer.config)});
    blobs.push_back({layer.place() + ": the shape of its blobs"});
    for (const ParameterUse& use : net.parameters.of_layer(i++))
      blobs.back().text += to_string(use.shape) + ' ';
  }
  for (const auto& [layer, open] : net.datasets) {
    sizes.push_back({layers[layer].subject + ": the size of its data",
                     counted(open.dataset->size(), "sample")});
  }
  for (const Blob& top : net.forward().tops) {
    if (top.is_partial()) blobs[top.layer].text += to_string(top.value.shape()) + ' ';
  }
  layers.push_back({net.description.file, to_prototxt(net.description.options)});
  require_agreement(world, layers);
  require_agreement(world, sizes);
  require_agreement(world, blobs,
                    "If they follow the batch axis, give every rank the same number of samples; "
                    "otherwise check that all hosts have the same data.");
}

Index transfer_bytes(const NetInfo& net) {
  const Index floats = net.forward().metrics_floats + StepMetrics::kFaultDetailFloats;
  return floats * size_of(DataType::Float32);
}

// Whether a FaultRecord's detail names a site.
bool is_fault(std::span<const float> detail) { return detail[0] != 0; }

}  // namespace

Precision precision_for(std::optional<Precision> wanted, const NetDescription& net,
                        const Device& device) {
  if (device.is_gpu()) return wanted.value_or(net.gpu_precision);
  return !wanted || wanted == Precision::Tf32 ? Precision::Fp32 : *wanted;
}

Net::Net(NetDescription description, const Context& context, const NetSetup& setup,
         const Net* training)
    : setup_(setup),
      world_(training != nullptr ? training->world_ : context.world),
      executor_(training != nullptr ? training->executor_
                                    : make_executor(description, context, setup)),
      info_(infer_shapes(std::move(description), on_rank(setup.net, context))) {
  require_same_net(world(), info_);
  require_rank_invariance(info_);
  unify_classes(*this, world());
  if (training != nullptr) parameters_.share_weights(training->parameters_);
}

void Net::share_weights(const ParameterStore& owner) {
  parameters_.share_weights(owner);
  programs_.clear();
}

void Net::allocate() {
  if (!is_read_only()) require_room_for_weights(*this);
  blame_largest_layer(info_, [&] { parameters_.allocate(); });
  loss_counts_ = executor_->allocate_zeros(info_.divisors.floats() * size_of(DataType::Float32));
  transfers_ = {make_transfer(), make_transfer()};  // A solver runs one iteration ahead.
}

void Net::initialize() {
  allocate();
  const auto is_own = [&](const ParameterUse& use) {
    return !parameters_.all()[use.parameter].is_shared;
  };
  for (int i = 0; const Parameter& parameter : parameters_.all()) {
    const ParameterUse whole{i++, parameter.request.shape};
    if (is_own(whole) && !parameter.request.starts_at_zero())
      parameters_.write(whole, parameter.initial_values());
  }
  for (const auto& [layer, host] : info_.hosts) {
    for (std::size_t i = 0; const ParameterUse& use : parameters_.of_layer(layer)) {
      if (is_own(use)) parameters_.write(use, host->parameters[i]);
      ++i;
    }
  }
  for (int index = 0; const LayerDescription& layer : description().layers) {
    const auto blobs = info_.parameters.inline_blobs(index, layer.config);
    for (auto use = parameters_.of_layer(index++).begin(); const StoredBlob& blob : blobs) {
      if (is_own(*use)) parameters_.load(*use, copy_from(blob.tensor.values.data()));
      ++use;
    }
  }
}

void Net::reseed(RandomKey key) {
  programs_.clear();
  counting_programs_.clear();
  info_ = reseeded(info_, key);
}

Bindings Net::bindings() const {
  Bindings result = parameters_.bindings();
  result.loss_counts = elements<float>(loss_counts_);
  result.stop_flags = executor_->scalars()->requests.data();
  result.state = [](StateKey, const Shape& shape) {
    return placeholder(shape.count() * size_of(DataType::Float32));
  };
  result.cache = [](StateKey, Index bytes) { return placeholder(bytes).get(); };
  result.updater = updater_;
  return result;
}

Target Net::target() const {
  Target target = executor_->target();
  target.packed = setup_.packed;
  target.fuses = setup_.compile.fuse;
  if (setup_.compile.tunes && !target.deterministic && !info_.shapes_vary())
    target.tuning = Tuning::Timed;
  return target;
}

CompiledGraph Net::plan(const ProgramKey& key) const {
  return compiler::compile(info_, key, setup_.compile, bindings(), target());
}

std::array<Index, kStreamCount> Net::workspace_bytes(const CompiledGraph& plan) const {
  return Program::workspace_bytes(plan.forward->graph, *executor_, target(),
                                  layer_names(description()));
}

std::shared_ptr<CompiledNet> Net::compile(const ProgramKey& key) {
  Cache& cache = key.role == PassRole::Counting ? counting_programs_ : programs_;
  if (const auto cached = std::ranges::find(cache, key, &CompiledNet::key); cached != cache.end()) {
    cache.splice(cache.begin(), cache, cached);
    return cache.front();
  }
  CHECK(parameters_.is_allocated());
  Bindings stores = bindings();
  stores.state = std::bind_front(&StateStore::array, &states_);
  stores.cache = std::bind_front(&StateStore::cache, &states_);
  cache.push_front(std::make_shared<CompiledNet>(
      info_, key, compiler::compile(info_, key, setup_.compile, stores, target()), *executor_,
      target()));
  evict(programs_);
  evict(counting_programs_);
  return cache.front();
}

// Drops the least recently used programs, and those that keep outgrown scratch memory alive. The
// latest one that updates always stays: all ranks must capture it in the same pass, and a rank that
// compiled it again, after a script has looked at many blobs there, would not. Packed passes have
// one of each size.
void Net::evict(Cache& cache) {
  // Each host layer cuts the net.
  const std::size_t room =
      setup_.cached_programs + 2 * info_.hosts.size() + (info_.packing() ? kPassSizes : 0);
  bool has_update = false;
  std::size_t kept = 0;
  cache.remove_if([&](const std::shared_ptr<CompiledNet>& own) {
    if (own->key().mode == Mode::Update && (!std::exchange(has_update, true) || info_.packing()))
      return false;
    return own->program().is_outgrown() || ++kept > room;
  });
}

void Net::copy_in(const CompiledNet& program, const PassInputs& inputs) {
  Stream& stream = executor_->compute();
  bool reads_callers_memory = false;
  const auto copy = [&](const TensorRef& from, Value to) {
    CHECK(from.shape == to.shape() && from.type == lockstep::info(to).type);
    float* const address = program.address(to);
    if (address == nullptr || address == from.values.get()) return;
    if (!from.values) return stream.clear(address, lockstep::info(to).bytes());
    stream.copy(address, from.values.get(), lockstep::info(to).bytes());
    reads_callers_memory = true;
  };
  for (const auto& [top, from] : inputs.tops) copy(from, program.forward().filled_by_caller(top));
  for (const auto& [top, from] : inputs.gradients)
    copy(from, program.compiled().fed_gradients.at(top));
  for (const auto& [top, packing] : inputs.packings)
    copy(packing.edits, program.forward().image_edits.at(top));
  if (reads_callers_memory && !inputs.outlive_pass) stream.synchronize();
}

PendingMetrics Net::enqueue(const CompiledNet& program, const PassInputs& inputs,
                            const MicroStep& step) {
  const ProgramKey& key = program.key();
  copy_in(program, inputs);
  for (const auto& [state, array] : program.compiled().states)
    states_.activate(state, program.forward().states.at(state).shape());
  executor_->run(program.program(), step);
  if (!step.last || key.role == PassRole::Counting) return nullptr;
  const Index position = step.scalars.position;
  if (!key.range)
    return fetch_metrics(position,
                         key.role == PassRole::Accumulating ? info_.options.iter_size : 1);
  // A range of layers has no metrics, and may run on one rank alone.
  return [this, position, own = program.shared_from_this()] {
    const std::vector<float> detail = take_fault(own->address(own->forward().faults.detail));
    if (is_fault(detail)) throw Error(fault_text(own->forward(), detail, position, 1));
    return StepMetrics();
  };
}

PassResult Net::run(const CompiledNet& program, const PassInputs& inputs, const MicroStep& step) {
  return {program.shared_from_this(), enqueue(program, inputs, step)()};
}

std::shared_ptr<Net::Transfer> Net::make_transfer() const {
  Device& device = executor_->device();
  return std::make_shared<Transfer>(
      Transfer{device.allocate(transfer_bytes(info_), Memory::Pinned), device.make_event()});
}

PendingMetrics Net::fetch_metrics(Index position, int passes) {
  auto free = std::ranges::find(transfers_, 1, &std::shared_ptr<Transfer>::use_count);
  if (free == transfers_.end()) free = transfers_.insert(free, make_transfer());
  executor_->compute().copy((*free)->pinned.get(), metrics(), transfer_bytes(info_));
  executor_->compute().record(*(*free)->arrived);
  return [this, position, passes, transfer = *free] {
    transfer->arrived->synchronize();
    const std::size_t floats = info_.forward().metrics_floats;
    const float* const arrived = elements<float>(transfer->pinned);
    StepMetrics result({arrived, floats});
    if (!result.has_fault()) return result;
    // By now the device's record may hold a later pass's fault, or none if this one has been told.
    const std::span detail(arrived + floats, StepMetrics::kFaultDetailFloats);
    const bool is_untold = is_fault(take_fault(metrics() + floats)) && is_fault(detail);
    executor_->upload(metrics(), std::vector<float>(floats));
    const std::string own = is_untold ? fault_text(info_.forward(), detail, position, passes) : "";
    for (const std::string& message : world().all_gather(own)) {
      if (!message.empty()) throw Error(message);
    }
    return result;
  };
}

std::string Net::fault_text(const ForwardGraph& graph, std::span<const float> detail,
                            Index position, int passes) const {
  const LabelSite* const site = graph.label_site_of(detail);
  return site != nullptr ? label_fault_text(info_, {*site, detail[1], position, passes})
                         : graph.input_fault_text(detail);
}

// Returns the detail of this rank's fault, and clears it on the device.
std::vector<float> Net::take_fault(float* detail) {
  std::vector<float> values = executor_->download(detail, StepMetrics::kFaultDetailFloats);
  if (is_fault(values)) executor_->upload(detail, std::vector<float>(values.size()));
  return values;
}

}  // namespace lockstep::inline net
