#include "net/compiled_net.h"

#include "data/audit.h"
#include "graph/lowering.h"
#include "graph/ops/collective.h"
#include "net/report.h"

namespace lockstep {
namespace {

// Enough buckets that most of the exchange hides behind backward, each worth its latency.
Index default_bucket_floats(Index learned_floats) {
  return std::clamp<Index>(learned_floats / 4, Index{1} << 14, Index{6} << 20);
}

Value lasting_like(Value x) {
  return x.graph().declare({.shape = x.shape(), .storage = Storage::Lasting, .per_rank = true});
}

// Sessions share their parameters, so a norm that moves running statistics gets others to move.
void spare_parameters(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (node.op->modifies(i) && graph[node.inputs[i]].address != nullptr)
        node.inputs[i] = lasting_like(graph.value(node.inputs[i])).id();
    }
  }
}

}  // namespace

Index report_size(const NetGraph& net) {
  Index size = report::kOutputs;
  for (const Blob& output : net.outputs) size += output.is_share ? output.value.shape().count() : 0;
  return size;
}

CompiledNet::CompiledNet(NetParts& net, const Request& request, const Updater* updater,
                         Executor& executor)
    : net_(net), executor_(executor), request_(request), updater_(updater), source_(net, request) {
  Graph& graph = source_.graph;
  const Parameters& parameters = net.parameters;
  for (std::size_t i = 0; i < source_.parameters.size(); ++i) {
    if (!source_.parameters[i]) continue;
    ValueInfo& value = info(source_.parameters[i]);
    value.address = parameters.all()[i].weights;
    value.narrow_address = parameters.all()[i].narrow_weights;
    if (value.address != nullptr) continue;
    value.address = std::exchange(value.narrow_address, nullptr);
    value.type = storage_of(executor.precision());
  }
  if (net.settings.is_frozen) spare_parameters(graph);
  for (const std::string& name : request.kept) kept_[name] = keep(source_.blob(name));
  for (std::size_t i = 0; request.keeps_all && i < source_.tops.size(); ++i)
    kept_[top_key(i)] = keep(source_.tops[i].value);
  if (request.part) keep_for_part(*request.part);
  const Values report_entries = request.part ? Values() : add_report(request);

  // Fusion must leave the blobs whose gradients are fed or read, so they are kept.
  for (const auto* names : {&request.fed_gradients, &request.kept_gradients}) {
    for (const std::string& name : *names) {
      if (!kept_.contains(name)) kept_[name] = keep(source_.blob(name));
    }
  }
  run_passes(report_entries);
  memory_ = plan_memory(graph, net.settings.reuse_memory);
  if (!request.plans_only) program_.emplace(graph, memory_, executor, target(), layer_names());
}

void CompiledNet::run_passes(const Values& report_entries) {
  Graph& graph = source_.graph;
  const NetSettings& settings = net_.settings;
  const DataType type = storage_of(executor_.precision());
  const bool is_narrow = type != DataType::Float32;
  prune(graph);
  compose_attention(graph, [this](AttentionProblem problem) { return fuses_attention(problem); });
  if (settings.fuse) fuse(graph, is_narrow);
  if (settings.fuse) fold_norms(graph);
  std::vector<Bucket> buckets;
  if (request_.part) {
    if (request_.work != Work::Forward) add_part_backward(*request_.part);
  } else if (request_.work != Work::Forward) {
    buckets = add_backward(report_entries);
  } else {
    const Value report = graph.external(net_.parameters.report(), {report_size(source_)});
    buckets = {{report, report_entries, "the outputs"}};
  }
  prune(graph);
  if (settings.fuse && graph.ranks() > 1) merge_collectives(graph);
  if (settings.fuse) mask_relus(graph);
  if (is_narrow) choose_precision(graph, type, executor_.device().multiplies(type));
  if (settings.fuse) pair_elementwise(graph);
  if (settings.recompute) recompute(graph);
  if (!buckets.empty()) schedule_buckets(graph, buckets);
  if (request_.work == Work::Update) {
    const std::size_t first = graph.nodes.size();
    if (!updater_->works_by_parts())
      updater_->add_update(graph, 0, net_.parameters.learned_floats());
    updater_->add_ending(graph);
    for (Node& node : std::span(graph.nodes).subspan(first)) node.cadence = Cadence::LastPass;
  }
  prune(graph);
  choose_layouts(graph, settings.propagate_layouts);
}

bool CompiledNet::fuses_attention(AttentionProblem problem) const {
  Device& device = executor_.device();
  if (device.multiplies(storage_of(executor_.precision())))
    problem.precision = executor_.precision();
  problem.deterministic = target().deterministic;
  if (!net_.settings.fuse || !device.attends(problem)) return false;
  problem.backward = true;
  return request_.work == Work::Forward || device.attends(problem);
}

Target CompiledNet::target() const {
  Target target = executor_.target();
  target.packed = net_.settings.packed;
  if (net_.settings.tunes && !target.deterministic && !net_.shapes_vary())
    target.tuning = Tuning::Timed;
  return target;
}

Program::NamesOf CompiledNet::layer_names() const {
  return [this](int layer) {
    const LayerDescription& own = net_.description.layers[layer];
    return LayerNames{own.config.name().empty() ? own.config.type() : own.config.name(),
                      own.place()};
  };
}

std::array<Index, kLanes> CompiledNet::workspace_bytes() const {
  return Program::workspace_bytes(source_.graph, executor_, target(), layer_names());
}

void CompiledNet::keep_for_part(const NetPart& part) {
  info(source_.faults.raised).storage = info(source_.faults.detail).storage = Storage::Lasting;
  for (const int place : part.kept) {
    const Blob& top = source_.tops[place];
    kept_[top_key(place)] = keep(top.is_share ? all_reduce(top.value) : top.value);
  }
  if (request_.work == Work::Forward) return;
  // Pruning and fusion come before the backward pass, and must leave these.
  keep(source_.loss);
  for (const auto* places : {&part.fed_gradients, &part.kept_gradients}) {
    for (const int place : *places) keep(source_.tops[place].value);
  }
}

void CompiledNet::add_part_backward(const NetPart& part) {
  Graph& graph = source_.graph;
  std::vector<Seed> seeds{{source_.loss, graph.scalar(1)}};
  for (const int place : part.fed_gradients) {
    const Value top = source_.tops[place].value;
    seeds.push_back({top, fed_gradients_[top_key(place)] = lasting_like(top)});
  }
  std::vector<GradientStore> wanted;
  for (const int place : part.kept_gradients) {
    const Value top = source_.tops[place].value;
    wanted.push_back({top, kept_gradients_[top_key(place)] = lasting_like(top)});
  }
  for (std::size_t i = 0; part.learns && i < source_.parameters.size(); ++i) {
    const Parameter& parameter = net_.parameters.all()[i];
    if (!source_.parameters[i] || !parameter.learned) continue;
    wanted.push_back({source_.parameters[i],
                      graph.external(net_.parameters.gradients() + parameter.offset,
                                     parameter.request.shape, parameter.request.layout),
                      StoreMode::Accumulate});
  }
  differentiate(graph, seeds, wanted);
}

void CompiledNet::raise_own_faults() const {
  float* const address = program_->address(source_.faults.detail.id());
  const std::vector<float> detail = executor_.download(address, report::kDetailFloats);
  if (detail[0] == 0) return;
  executor_.upload(address, std::vector<float>(detail.size()));
  const LabelSite& site = source_.label_sites[static_cast<std::size_t>(detail[0]) - 1];
  fail("{}: {}", net_.description.layers[site.layer].place(),
       bad_label_text(detail[1], site.limit));
}

Values CompiledNet::add_report(const Request& request) {
  Graph& graph = source_.graph;
  const Parameters& parameters = net_.parameters;
  float* const start = parameters.report();
  info(source_.faults.raised).address = start + report::kFaults;
  info(source_.faults.detail).address = start + report_size(source_);

  const bool accumulates = net_.settings.accumulates && request.work != Work::Forward;
  if (accumulates) {
    const Index floats = parameters.learned_floats() + report_size(source_);
    store(graph.scalar(0), graph.external(parameters.gradients(), {floats}));
    graph.nodes.back().cadence = Cadence::FirstPass;
    std::rotate(graph.nodes.begin(), graph.nodes.end() - 1, graph.nodes.end());
  }

  Values entries{source_.faults.raised, graph.external(start + report::kLoss, {})};
  store(source_.loss, entries.back(), accumulates ? StoreMode::Accumulate : StoreMode::Assign);
  if (request.work == Work::Update) {
    entries.push_back(graph.external(start + report::kSnapshotRequests, {2}));
    store(graph.external(executor_.scalars()->requests.data(), {2}), entries.back());
  }
  float* next = start + report::kOutputs;
  for (const Blob& output : source_.outputs) {
    if (output.is_share) {
      entries.push_back(graph.external(next, output.value.shape()));
      store(output.value, entries.back());
      next += output.value.shape().count();
      if (output.divisor && net_.settings.whole_epochs)
        divisors_[output.name] = keep(broadcast(output.divisor, output.value.shape()));
    } else if (!kept_.contains(output.name)) {
      kept_[output.name] = keep(output.value);
    }
  }
  return entries;
}

std::vector<Bucket> CompiledNet::add_backward(const Values& report_entries) {
  const Request& request = request_;
  Graph& graph = source_.graph;
  std::vector<Seed> seeds{
      {source_.loss, request.work == Work::Update ? updater_->seed(graph) : graph.scalar(1)}};
  for (const std::string& name : request.fed_gradients) {
    const Value blob = source_.blob(name);
    seeds.push_back({blob, fed_gradients_[name] = lasting_like(blob)});
  }
  std::vector<GradientStore> wanted;
  for (const std::string& name : request.kept_gradients) {
    const Value blob = source_.inputs.contains(name) ? source_.inputs.at(name) : source_.blob(name);
    wanted.push_back({blob, kept_gradients_[name] = lasting_like(blob)});
  }

  for (std::size_t i = 0; request.keeps_all && i < source_.tops.size(); ++i) {
    const Value top = source_.tops[i].value;
    wanted.push_back({top, kept_gradients_[top_key(i)] = lasting_like(top)});
  }

  const Parameters& parameters = net_.parameters;
  const Index all = parameters.learned_floats();
  const Index bucket_floats = net_.settings.bucket_floats.value_or(default_bucket_floats(all));
  // Nothing hides the last bucket's exchange, so it is small.
  const Index last_floats = bucket_floats / 8;
  const bool updates = request.work == Work::Update && updater_->works_by_parts();
  std::vector<Bucket> buckets;
  Values members;
  Index start = 0;
  const auto close_bucket = [&](Index end, Index extra_floats) {
    Bucket& bucket = buckets.emplace_back(
        Bucket{graph.external(parameters.gradients() + start, {end + extra_floats - start}),
               std::exchange(members, {}), fmt::format("gradient bucket {}", buckets.size() + 1)});
    if (extra_floats == 0) bucket.travels_as = net_.settings.exchanged_type;
    if (updates) {
      bucket.updated = parameters.slices(graph, start, end);
      bucket.update = [this, start, end] { updater_->add_update(source_.graph, start, end); };
    }
    start = end;
  };
  for (int i = static_cast<int>(parameters.all().size()) - 1; i >= 0; --i) {
    const Parameter& parameter = parameters.all()[i];
    if (!parameter.learned) continue;
    const bool starts_last =
        all > bucket_floats && all - parameter.offset <= last_floats && all - start > last_floats;
    if (parameter.offset - start >= bucket_floats || starts_last) close_bucket(parameter.offset, 0);
    members.push_back(graph.external(parameters.gradients() + parameter.offset,
                                     parameter.request.shape, parameter.request.layout));
    wanted.push_back({source_.parameters[i], members.back(),
                      net_.settings.accumulates ? StoreMode::Accumulate : StoreMode::Assign});
  }
  members.insert(members.end(), report_entries.begin(), report_entries.end());
  close_bucket(all, report_size(source_));

  differentiate(graph, seeds, wanted);
  return buckets;
}

void CompiledNet::write(const Named& values, const std::string& name, const Tensor& contents) {
  const auto found = values.find(name);
  if (found == values.end()) fail("this program does not take \"{}\".", name);
  const Shape& shape = found->second.shape();
  if (shape != contents.shape || shape.count() != std::ssize(contents.values)) {
    fail("\"{}\" is {}, but was given {}.", name, shape, contents.shape);
  }
  executor_.upload(program_->address(found->second.id()), contents.values);
}

Tensor CompiledNet::read(const Named& values, const std::string& name) const {
  const auto found = values.find(name);
  if (found == values.end()) fail("this program does not keep \"{}\". Request it.", name);
  const Value value = found->second;
  return {value.shape(), executor_.download(program_->address(value.id()), value.shape().count())};
}

void CompiledNet::set_input(const std::string& name, const Tensor& values) {
  write(source_.inputs, name, values);
}

void CompiledNet::set_gradient(const std::string& name, const Tensor& values) {
  write(fed_gradients_, name, values);
}

Tensor CompiledNet::blob(const std::string& name) const { return read(kept_, name); }

Tensor CompiledNet::gradient(const std::string& name) const { return read(kept_gradients_, name); }

std::vector<Output> CompiledNet::outputs(std::span<const float> report) const {
  std::vector<Output> outputs;
  auto next = report.begin() + report::kOutputs;
  for (const Blob& output : source_.outputs) {
    const Shape& shape = output.value.shape();
    const auto first = std::exchange(next, next + (output.is_share ? shape.count() : 0));
    outputs.push_back(
        {output.name, output.is_share ? Tensor(shape, std::vector(first, next)) : blob(output.name),
         output.loss_weight, output.summary});
    if (divisors_.contains(output.name))
      outputs.back().divisors = read(divisors_, output.name).values;
  }
  return outputs;
}

}  // namespace lockstep
