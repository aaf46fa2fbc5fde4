#include "net/net.h"

#include "data/audit.h"
#include "distributed/agreement.h"
#include "io/file.h"
#include "net/class_census.h"
#include "net/class_names.h"
#include "net/host_layer.h"
#include "net/memory_budget.h"
#include "net/report.h"
#include "net/sample_mixing.h"
#include "net/workbench.h"

namespace lockstep::inline net {
namespace {

std::multimap<TopId, LabelSite> find_label_readers(const NetDescription& net,
                                                   const NetGraph& outline) {
  std::multimap<TopId, LabelSite> readers;
  for (const LabelSite& site : outline.label_sites) {
    const auto& bottoms = net.layers[site.layer].config.bottom();
    const auto bottom = std::ranges::find(bottoms, site.blob);
    if (bottom == bottoms.end()) continue;
    for (const TopId& top :
         wholly_copied_tops(net, site.layer, static_cast<int>(bottom - bottoms.begin())))
      readers.emplace(top, site);
  }
  return readers;
}

}  // namespace

Net::Net(NetDescription description, const NetSettings& settings, Executor& executor,
         ProcessGroup& world, const Net* training)
    : executor_(executor),
      world_(world),
      parts_{std::move(description), settings, world.rank(), world.size(),
             ParameterStore(executor, training != nullptr ? &training->parameters() : nullptr)},
      outline_(make_outline(parts_, executor)),
      cursor_{.batch = outline_.batch ? std::max<Index>(outline_.batch->global, 1) : world.size(),
              .epoch = settings.whole_epochs ? epoch_size().value_or(0) : 0},
      data_(parts_, outline_, executor, world),
      label_readers_(find_label_readers(parts_.description, outline_)) {
  check_ranks_agree();
  if (!settings.extracts_features) require_two_classes(parts_, world);
  require_rank_invariance(parts_, outline_, executor);
  unify_classes(*this, world);
  try {
    if (!settings.is_frozen) require_room_for_weights(*this);
    settings.is_frozen
        ? parameters().allocate_frozen(report_size(outline_))
        : parameters().allocate(parts_.description.options.force_backward(), report_size(outline_));
  } catch (const Error& error) {
    fail("{}: its weights are the net's largest, and {}",
         parts_.description.layers[parameters().largest_layer()].place(), error.what());
  }
  set_first_weights();
  parts_.divisors = LossDivisors(parts_, outline_, executor);
  if (!parts_.hosts.empty()) workbench();
}

Net::~Net() { executor_.synchronize_noexcept(); }

void Net::set_first_weights() {
  if (!parts_.settings.is_frozen) parameters().fill();
  for (const auto& [layer, host] : parts_.hosts) {
    for (auto use = parameters().of_layer(layer).begin(); const Tensor& values : host->parameters) {
      if (!parameters().all()[use->parameter].borrowed) parameters().write(*use, values);
      ++use;
    }
  }
  for (int i = 0; const LayerDescription& layer : parts_.description.layers) {
    at(layer.place(), [&] { parameters().take_inline(i++, layer.config); });
  }
}

Workbench& Net::workbench() {
  if (!workbench_) workbench_ = std::make_unique<Workbench>(*this);
  return *workbench_;
}

bool Net::varies() const {
  return parts_.shapes_vary() || !parts_.hosts.empty() || (workbench_ && workbench_->takes_blobs());
}

TopMap Net::top_map() const { return {parts_, outline_}; }

HostLayer* Net::host_layer(int layer) const {
  return parts_.hosts.contains(layer) ? parts_.hosts.at(layer)->layer.get() : nullptr;
}

void Net::borrow_weights(const Net& lender) {
  if (executor_.precision() != lender.executor_.precision() ||
      executor_.device().description() != lender.executor_.device().description())
    fail("nets that share weights need the same device and precision. Use copy_from.");
  parameters().borrow(lender.parameters());
  programs_.clear();
}

// Otherwise the ranks would train different nets, or add up arenas of different layouts.
void Net::check_ranks_agree() {
  if (world_.size() == 1) return;
  std::vector<ConfigEntry> layers;
  std::vector<ConfigEntry> sizes;
  std::vector<ConfigEntry> blobs;
  for (int i = 0; const LayerDescription& layer : description().layers) {
    layers.push_back({layer.place(), to_prototxt(layer.config)});
    blobs.push_back({layer.place() + ": the shape of its blobs"});
    for (const ParameterUse& use : parameters().of_layer(i++))
      blobs.back().text += to_string(use.shape) + ' ';
  }
  for (const auto& [layer, open] : parts_.sources)
    sizes.push_back(
        {layers[layer].subject + ": the size of its data", counted(open.source->size(), "sample")});
  for (const Blob& top : outline_.tops) {
    if (top.is_share) blobs[top.layer].text += to_string(top.value.shape()) + ' ';
  }
  layers.push_back({description().file, to_prototxt(description().options)});
  require_agreement(world_, layers);
  require_agreement(world_, sizes);
  require_agreement(world_, blobs,
                    "If they follow the batch axis, give every rank the same number of samples; "
                    "otherwise check that all hosts have the same data.");
}

std::shared_ptr<CompiledNet> Net::compile(const Request& request) {
  constexpr std::size_t kMostPrograms = 8;
  const std::size_t room = kMostPrograms + 2 * parts_.hosts.size();  // Each cuts the net.
  auto& cache = request.role == PassRole::Counting ? counting_programs_ : programs_;
  const auto cached = std::ranges::find(cache, request, &CompiledNet::request);
  if (cached != cache.end()) {
    cache.splice(cache.begin(), cache, cached);
  } else {
    if (cache.size() == room) cache.pop_back();
    cache.push_front(std::make_shared<CompiledNet>(parts_, request, updater_, executor_));
    // A caller may have filled the inputs of others, but nobody holds on to shapes that vary.
    const auto is_outgrown = [](const auto& other) { return other->program().is_outgrown(); };
    if (varies() || parts_.settings.is_frozen) std::erase_if(programs_, is_outgrown);
    std::erase_if(counting_programs_, is_outgrown);
  }
  return cache.front();
}

CompiledNet Net::plan(Request request) {
  request.plans_only = true;
  return {parts_, request, updater_, executor_};
}

Request Net::for_next_batch(Request request) {
  if (cursor_.next_size() < cursor_.batch) request.samples = cursor_.next_size();
  if (parts_.shapes_vary()) await_batch();
  request.source_fields = data_.unusual_fields(cursor_);
  return request;
}

std::shared_ptr<CompiledNet> Net::compile_next(Request request) {
  request = for_next_batch(std::move(request));
  if (workbench_) workbench_->prepare(request);
  if (!varies()) return compile(request);
  std::shared_ptr<CompiledNet> program;
  take_input([&] {  // The net may not take the shapes of this rank's samples.
    if (request.source_fields.empty() || !parts_.hosts.empty()) {
      program = compile(request);
      return;
    }
    const auto& [layer, fields] = *request.source_fields.begin();
    at(fmt::format("{} gives {}", data_.next_sample(layer), fields[0].shape),
       [&] { program = compile(request); });
  });
  return program;
}

void Net::run(const CompiledNet& program, MicroStep pass) {
  executor_.measured(pass, "data", Timeline::Kind::Data, StreamId::Compute, [&] {
    pass.scalars.position = workbench_ ? workbench_->load_whole(program) : take_batch(program);
  });
  executor_.run(program.program(), pass);
  data_.write_out(program);
}

void Net::take_input(const std::function<void()>& step) const {
  input_guard ? input_guard(step) : step();
}

void Net::check_labels(int layer, int top, std::span<const float> values) const {
  if (!input_guard) return;
  const auto [first, end] = label_readers_.equal_range({layer, top});
  for (auto reader = first; reader != end; ++reader) {
    const LabelSite& site = reader->second;
    at(description().layers[site.layer].place(),
       [&] { lockstep::check_labels(values, site.limit, site.ignored); });
  }
}

void Net::await_batch() {
  if (!input_guard || parts_.sources.empty()) return;
  input_guard([&] { data_.inspect_next(cursor_, std::bind_front(&Net::check_labels, this)); });
}

Index Net::take_batch(const CompiledNet& program) {
  if (!parts_.shapes_vary()) await_batch();
  data_.deliver(program, cursor_);
  resumed_arrays_checksums_.clear();
  // Where the caller brings the samples, random numbers must move on by as many as it brings.
  if (const auto& batch = program.source().batch; workbench_ && parts_.sources.empty() && batch)
    cursor_.batch = std::max<Index>(batch->global, 1);
  const Index position = cursor_.position;
  cursor_.advance();
  return position;
}

void Net::set_arrays(const std::string& layer, Tensor data, Tensor labels) {
  const std::uint32_t checksum = extend_checksum(extend_checksum(0, data.values), labels.values);
  data_.assign(layer, std::move(data), std::move(labels));
  arrays_checksums_[layer] = checksum;
  const auto resumed = resumed_arrays_checksums_.find(layer);
  if (resumed == resumed_arrays_checksums_.end() || resumed->second != checksum)
    cursor_.position = 0;
  if (parts_.settings.whole_epochs) cursor_.epoch = *epoch_size();
}

std::vector<float> Net::read_report() {
  return executor_.download(parameters().report(), report_floats());
}

void Net::raise_faults(std::span<const float> report) {
  if (report[report::kFaults] == 0) return;
  const auto detail = executor_.download(parameters().fault_detail(), report::kDetailFloats);
  executor_.upload(parameters().report(),
                   std::vector<float>(report_floats() + report::kDetailFloats));
  const std::string own = detail[0] > 0 ? outline_.fault_text(description(), detail) : "";
  for (const std::string& message : world_.all_gather(own)) {
    if (!message.empty()) throw Error(message);
  }
}

void Net::broadcast_weights() {
  broadcast(parameters().weights(), parameters().floats());
  parameters().narrow(0, parameters().floats());
}

void Net::broadcast(float* array, Index count) {
  executor_.broadcast(array, count * Index{sizeof(float)});
}

void Net::reseed(RandomKey key) {
  data_.stop();
  programs_.clear();
  counting_programs_.clear();
  parts_.settings.key = key;
  parts_.reused_sources = std::exchange(parts_.sources, {});
  const NetGraph planning(parts_, {});
}

void Net::seek(Index position) {
  data_.stop();
  cursor_.position = position;
}

std::optional<Index> Net::epoch_size() const {
  if (parts_.sources.empty() || parts_.sources.begin()->second.source->size() == 0)
    return std::nullopt;
  return parts_.sources.begin()->second.source->size();
}

}  // namespace lockstep::inline net
