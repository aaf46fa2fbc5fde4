#include "net/completion.h"

#include "graph/lowering.h"
#include "graph/ops/collective.h"
#include "graph/passes/passes.h"
#include "net/report.h"

namespace lockstep::inline net {
namespace {

// Enough buckets that most of the exchange hides behind backward, each worth its latency.
Index default_bucket_floats(Index learned_floats) {
  return std::clamp<Index>(learned_floats / 4, Index{1} << 14, Index{6} << 20);
}

Value persistent_like(Value x) {
  return x.graph().declare({.shape = x.shape(), .storage = Storage::Persistent, .per_rank = true});
}

// Sessions share their parameters, so a norm that moves running statistics gets others to move.
void spare_parameters(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (node.op->modifies(i) && graph[node.inputs[i]].address != nullptr)
        node.inputs[i] = persistent_like(graph.value(node.inputs[i])).id();
    }
  }
}

class Completion {
 public:
  Completion(NetGraph& source, const NetParts& net, const Request& request, const Updater* updater,
             const Executor& executor)
      : source_(source), net_(net), request_(request), updater_(updater), executor_(executor) {}

  NamedValues run();

 private:
  void place_parameters();
  void run_passes(const Values& report_entries);
  bool fuses_attention(AttentionProblem problem) const;
  void keep_for_part(const NetPart& part);
  void add_part_backward(const NetPart& part);
  bool accumulates() const;
  void clear_in_first_pass();
  void report_output(const Blob& output, Value entry);
  Values add_report();
  std::vector<Bucket> add_backward(const Values& report_entries);

  NetGraph& source_;
  const NetParts& net_;
  const Request& request_;
  const Updater* updater_;
  const Executor& executor_;
  NamedValues named_;
};

NamedValues Completion::run() {
  place_parameters();
  for (const std::string& name : request_.kept) named_.blobs[name] = keep(source_.blob(name));
  for (std::size_t i = 0; request_.keeps_all && i < source_.tops.size(); ++i)
    named_.blobs[top_key(i)] = keep(source_.tops[i].value);
  if (request_.part) keep_for_part(*request_.part);
  const Values report_entries = request_.part ? Values() : add_report();

  // Fusion must leave the blobs whose gradients are fed or read, so they are kept.
  for (const auto* names : {&request_.fed_gradients, &request_.kept_gradients}) {
    for (const std::string& name : *names) {
      if (!named_.blobs.contains(name)) named_.blobs[name] = keep(source_.blob(name));
    }
  }
  run_passes(report_entries);
  return named_;
}

void Completion::place_parameters() {
  for (std::size_t i = 0; i < source_.parameters.size(); ++i) {
    if (!source_.parameters[i]) continue;
    ValueInfo& value = info(source_.parameters[i]);
    value.address = net_.parameters.all()[i].weights;
    value.half_address = net_.parameters.all()[i].half_weights;
    if (value.address != nullptr) continue;
    value.address = std::exchange(value.half_address, nullptr);
    value.type = storage_of(executor_.precision());
  }
  if (net_.settings.is_frozen) spare_parameters(source_.graph);
}

void Completion::run_passes(const Values& report_entries) {
  Graph& graph = source_.graph;
  const NetSettings& settings = net_.settings;
  const DataType type = storage_of(executor_.precision());
  const bool is_half = type != DataType::Float32;
  prune(graph);
  compose_attention(graph, [this](AttentionProblem problem) { return fuses_attention(problem); });
  if (settings.fuse) fuse(graph, is_half);
  if (settings.fuse) fold_norms(graph);
  std::vector<Bucket> buckets;
  if (request_.part) {
    if (request_.work != Work::Forward) add_part_backward(*request_.part);
  } else if (request_.work != Work::Forward) {
    buckets = add_backward(report_entries);
  } else {
    const Value report =
        graph.external(net_.parameters.report(), {net_.parameters.report_floats()});
    buckets = {{report, report_entries, "the outputs"}};
  }
  prune(graph);
  if (settings.fuse && graph.ranks() > 1) merge_collectives(graph);
  if (settings.fuse) mask_relus(graph);
  if (is_half) choose_precision(graph, type, executor_.device().supports_matmul(type));
  if (settings.fuse) pair_elementwise(graph);
  if (settings.recompute) recompute(graph);
  if (!buckets.empty()) schedule_buckets(graph, buckets);
  if (request_.work == Work::Update) {
    const std::size_t first = graph.nodes.size();
    if (!updater_->works_by_parts())
      updater_->add_update(graph, 0, net_.parameters.learned_floats());
    updater_->add_ending(graph);
    for (Node& node : std::span(graph.nodes).subspan(first)) node.run_on = RunOn::LastPass;
  }
  prune(graph);
  choose_layouts(graph, settings.propagate_layouts);
}

bool Completion::fuses_attention(AttentionProblem problem) const {
  Device& device = executor_.device();
  if (device.supports_matmul(storage_of(executor_.precision())))
    problem.precision = executor_.precision();
  problem.deterministic = executor_.target().deterministic;
  if (!net_.settings.fuse || !device.supports_attention(problem)) return false;
  problem.backward = true;
  return request_.work == Work::Forward || device.supports_attention(problem);
}

void Completion::keep_for_part(const NetPart& part) {
  info(source_.faults.raised).storage = info(source_.faults.detail).storage = Storage::Persistent;
  for (const int place : part.kept) {
    const Blob& top = source_.tops[place];
    named_.blobs[top_key(place)] = keep(top.is_share ? all_reduce(top.value) : top.value);
  }
  if (request_.work == Work::Forward) return;
  // Pruning and fusion come before the backward pass, and must leave these.
  keep(source_.loss);
  for (const auto* places : {&part.fed_gradients, &part.kept_gradients}) {
    for (const int place : *places) keep(source_.tops[place].value);
  }
}

void Completion::add_part_backward(const NetPart& part) {
  Graph& graph = source_.graph;
  std::vector<Seed> seeds{{source_.loss, graph.scalar(1)}};
  for (const int place : part.fed_gradients) {
    const Value top = source_.tops[place].value;
    seeds.push_back({top, named_.fed_gradients[top_key(place)] = persistent_like(top)});
  }
  std::vector<GradientStore> wanted;
  for (const int place : part.kept_gradients) {
    const Value top = source_.tops[place].value;
    wanted.push_back({top, named_.gradients[top_key(place)] = persistent_like(top)});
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

bool Completion::accumulates() const {
  return net_.settings.iter_size > 1 &&
         (request_.work != Work::Forward || request_.role == PassRole::Share);
}

// The report follows the gradients, so one store clears both.
void Completion::clear_in_first_pass() {
  Graph& graph = source_.graph;
  const ParameterStore& parameters = net_.parameters;
  const Index gradients = request_.work != Work::Forward ? parameters.learned_floats() : 0;
  store(graph.scalar(0),
        graph.external(parameters.report() - gradients, {gradients + parameters.report_floats()}));
  graph.nodes.back().run_on = RunOn::FirstPass;
  std::rotate(graph.nodes.begin(), graph.nodes.end() - 1, graph.nodes.end());
}

// A loss is that of the whole iteration. Any other output is that of its last pass.
void Completion::report_output(const Blob& output, Value entry) {
  const bool is_loss = output.loss_weight != 0 || net_.divisors.has_loss(output.layer);
  if (!accumulates() || !is_loss) return store(output.value, entry);
  store(output.value / net_.settings.iter_size, entry, StoreMode::Accumulate);
}

Values Completion::add_report() {
  Graph& graph = source_.graph;
  const ParameterStore& parameters = net_.parameters;
  if (report_size(source_) > parameters.report_floats()) {
    fail("{}: a loss or a metric has grown since the net was made. Give it its shape at once.",
         net_.description.file);
  }
  float* const start = parameters.report();
  info(source_.faults.raised).address = start + report::kFaults;
  info(source_.faults.detail).address = parameters.fault_detail();

  if (accumulates()) clear_in_first_pass();

  Values entries{source_.faults.raised, graph.external(start + report::kLoss, {})};
  store(source_.loss, entries.back(), accumulates() ? StoreMode::Accumulate : StoreMode::Assign);
  if (request_.work == Work::Update) {
    entries.push_back(graph.external(start + report::kSnapshotRequests, {2}));
    store(graph.external(executor_.scalars()->requests.data(), {2}), entries.back());
  }
  float* next = start + report::kOutputs;
  for (const Blob& output : source_.outputs) {
    if (output.is_share) {
      entries.push_back(graph.external(next, output.value.shape()));
      report_output(output, entries.back());
      next += output.value.shape().count();
      if (output.divisor && request_.work == Work::Forward)
        named_.divisors[output.name] = keep(broadcast(output.divisor, output.value.shape()));
    } else if (!named_.blobs.contains(output.name)) {
      named_.blobs[output.name] = keep(output.value);
    }
    if (output.metric) named_.counts[output.name] = keep(output.metric->counts);
  }
  return entries;
}

std::vector<Bucket> Completion::add_backward(const Values& report_entries) {
  Graph& graph = source_.graph;
  std::vector<Seed> seeds{
      {source_.loss, request_.work == Work::Update ? updater_->seed(graph) : graph.scalar(1)}};
  for (const std::string& name : request_.fed_gradients) {
    const Value blob = source_.blob(name);
    seeds.push_back({blob, named_.fed_gradients[name] = persistent_like(blob)});
  }
  std::vector<GradientStore> wanted;
  for (const std::string& name : request_.kept_gradients) {
    const Value blob = source_.inputs.contains(name) ? source_.inputs.at(name) : source_.blob(name);
    wanted.push_back({blob, named_.gradients[name] = persistent_like(blob)});
  }

  for (std::size_t i = 0; request_.keeps_all && i < source_.tops.size(); ++i) {
    const Value top = source_.tops[i].value;
    wanted.push_back({top, named_.gradients[top_key(i)] = persistent_like(top)});
  }

  const ParameterStore& parameters = net_.parameters;
  const Index all = parameters.learned_floats();
  const Index bucket_floats = net_.settings.bucket_floats.value_or(default_bucket_floats(all));
  // Nothing hides the last bucket's exchange, so it is small.
  const Index last_floats = bucket_floats / 8;
  const bool updates = request_.work == Work::Update && updater_->works_by_parts();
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
                      accumulates() ? StoreMode::Accumulate : StoreMode::Assign});
  }
  members.insert(members.end(), report_entries.begin(), report_entries.end());
  close_bucket(all, parameters.report_floats());

  differentiate(graph, seeds, wanted);
  return buckets;
}

}  // namespace

NamedValues complete(NetGraph& source, const NetParts& net, const Request& request,
                     const Updater* updater, const Executor& executor) {
  if (request.role == PassRole::Counting) {
    net.divisors.reduce_to_counting(source);
    return {};
  }
  return Completion(source, net, request, updater, executor).run();
}

}  // namespace lockstep::inline net
