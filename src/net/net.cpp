#include "net/net.h"

#include <fmt/ranges.h>

#include "net/report.h"

namespace lockstep {

Net::Net(NetDescription description, const NetSettings& settings, Executor& executor,
         Communicator& world, const Net* training)
    : executor_(executor),
      world_(world),
      parts_{std::move(description), settings, world.rank(), world.size(),
             Parameters(executor, training != nullptr ? &training->parameters() : nullptr)},
      outline_(parts_, {}),
      cursor_{.batch = outline_.batch ? std::max<Index>(outline_.batch->global, 1) : world.size(),
              .epoch = settings.whole_epochs ? epoch_size().value_or(0) : 0} {
  check_ranks_agree();
  try {
    parameters().allocate(parts_.description.options.force_backward(),
                          report_floats() + report::kDetailFloats);
  } catch (const Error& error) {
    fail("{}: its weights are the net's largest, and {}",
         parts_.description.layers[parameters().largest_layer()].place(), error.what());
  }
  parameters().fill();
  for (int i = 0; const LayerDescription& layer : parts_.description.layers) {
    at(layer.place(), [&] { parameters().take_inline(i++, layer.config); });
  }
}

// Otherwise the ranks would add up arenas of different layouts.
void Net::check_ranks_agree() {
  const std::vector<LayerDescription>& layers = description().layers;
  std::vector<std::string> shapes(layers.size());
  for (int i = 0; i < std::ssize(layers); ++i) {
    for (const ParameterUse& use : parameters().of_layer(i))
      shapes[i] += to_string(use.shape) + ' ';
  }
  for (const Blob& top : outline_.tops) {
    if (top.is_share) shapes[top.layer] += to_string(top.value.shape()) + ' ';
  }
  const std::string own = fmt::format("{}", fmt::join(shapes, "\n"));
  std::string roots = own;
  roots.resize(all_gather(world_, own.size())[0]);
  world_.broadcast(std::as_writable_bytes(std::span(roots)));
  const auto differs = std::ranges::mismatch(own, roots).in1;
  const Index layer = own == roots ? std::ssize(layers) : std::count(own.begin(), differs, '\n');
  if (const Index first = std::ranges::min(all_gather(world_, layer)); first < std::ssize(layers)) {
    fail(
        "{}: its blobs differ between the ranks. If they follow the batch axis, give every rank "
        "the "
        "same number of samples; otherwise check that all hosts have the same files.",
        layers[first].place());
  }
}

std::shared_ptr<CompiledNet> Net::compile(const Request& request) {
  constexpr std::size_t kMostPrograms = 8;
  const auto cached =
      std::ranges::find(programs_, request, &decltype(programs_)::value_type::first);
  if (cached != programs_.end()) {
    programs_.splice(programs_.begin(), programs_, cached);
  } else {
    if (programs_.size() == kMostPrograms) programs_.pop_back();
    programs_.emplace_front(request,
                            std::make_shared<CompiledNet>(parts_, request, update_, executor_));
  }
  return programs_.front().second;
}

void Net::start_feeds() {
  for (const auto& [layer, open] : parts_.sources) {
    // A source with a batch size of its own has taken as many batches as the first one.
    ReadingPlan plan = open.plan;
    const Index passes = cursor_.position / cursor_.batch;
    plan.cursor.position +=
        plan.cursor.batch == cursor_.batch ? cursor_.position : passes * plan.cursor.batch;
    feeds_.try_emplace(layer, *open.source, plan, executor_.device(), executor_.compute());
  }
}

void Net::run(const CompiledNet& program, Pass pass) {
  if (feeds_.empty()) start_feeds();
  for (const auto& [layer, tops] : program.source().source_tops) {
    destinations_.clear();
    for (const Value top : tops) destinations_.push_back(program.program().address(top.id()));
    try {
      feeds_.at(layer).deliver(destinations_);
    } catch (const Error& error) {
      fail("{}: {}", description().layers[layer].place(), error.what());
    }
  }
  pass.scalars.position = cursor_.position;
  executor_.run(program.program(), pass);
  cursor_.advance();
}

const float* Net::report_address() const {
  return parameters().gradients() + parameters().learned_floats();
}

std::vector<float> Net::read_report() {
  return executor_.download(report_address(), report_floats());
}

void Net::raise_faults(std::span<const float> report) {
  if (report[report::kFaults] == 0) return;
  float* const start = parameters().gradients() + parameters().learned_floats();
  const auto detail = executor_.download(start + report_floats(), report::kDetailFloats);
  executor_.upload(start, std::vector<float>(report_floats() + report::kDetailFloats));

  std::string own;
  if (detail[0] > 0) {
    const auto [layer, limit] = outline_.label_sites[static_cast<std::size_t>(detail[0]) - 1];
    own = fmt::format(
        "{}: there is a label {}, but labels must be from 0 to {}. Number them from 0, give the "
        "net an output for each, or set ignore_label.",
        description().layers[layer].place(), detail[1], limit - 1);
  }
  for (const std::string& message : world_.all_gather(own)) {
    if (!message.empty()) throw Error(message);
  }
}

void Net::broadcast_weights() {
  if (world_.size() == 1) return;
  std::vector<float> weights = executor_.download(parameters().weights(), parameters().floats());
  world_.broadcast(std::as_writable_bytes(std::span(weights)));
  executor_.upload(parameters().weights(), weights);
}

void Net::seek(Index position) {
  feeds_.clear();
  cursor_.position = position;
}

std::optional<Index> Net::epoch_size() const {
  if (parts_.sources.empty()) return std::nullopt;
  return parts_.sources.begin()->second.source->size();
}

}  // namespace lockstep
