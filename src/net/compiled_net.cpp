#include "net/compiled_net.h"

#include "graph/lowering.h"
#include "net/report.h"

namespace lockstep::inline net {

CompiledNet::CompiledNet(NetParts& net, const Request& request, const Updater* updater,
                         Executor& executor)
    : net_(net),
      executor_(executor),
      request_(request),
      source_(net, request),
      named_(complete(source_, net, request, updater, executor)),
      memory_(plan_memory(source_.graph, net.settings.reuse_memory)) {
  if (!request.plans_only)
    program_.emplace(source_.graph, memory_, executor, target(), layer_names());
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

std::array<Index, kStreamCount> CompiledNet::workspace_bytes() const {
  return Program::workspace_bytes(source_.graph, executor_, target(), layer_names());
}

void CompiledNet::raise_own_faults() const {
  float* const address = program_->address(source_.faults.detail.id());
  const std::vector<float> detail = executor_.download(address, report::kDetailFloats);
  if (detail[0] == 0) return;
  executor_.upload(address, std::vector<float>(detail.size()));
  throw Error(source_.fault_text(net_.description, detail));
}

void CompiledNet::write(const NamedValues::ByName& values, const std::string& name,
                        const Tensor& contents) {
  const auto found = values.find(name);
  if (found == values.end()) fail("this program does not take \"{}\".", name);
  const Shape& shape = found->second.shape();
  if (shape != contents.shape || shape.count() != std::ssize(contents.values)) {
    fail("\"{}\" is {}, but was given {}.", name, shape, contents.shape);
  }
  executor_.upload(program_->address(found->second.id()), contents.values);
}

Tensor CompiledNet::read(const NamedValues::ByName& values, const std::string& name) const {
  const auto found = values.find(name);
  if (found == values.end()) fail("this program does not keep \"{}\". Request it.", name);
  const Value value = found->second;
  return {value.shape(), executor_.download(program_->address(value.id()), value.shape().count())};
}

void CompiledNet::set_input(const std::string& name, const Tensor& values) {
  write(source_.inputs, name, values);
}

void CompiledNet::set_gradient(const std::string& name, const Tensor& values) {
  write(named_.fed_gradients, name, values);
}

Tensor CompiledNet::blob(const std::string& name) const { return read(named_.blobs, name); }

Tensor CompiledNet::gradient(const std::string& name) const { return read(named_.gradients, name); }

std::vector<Output> CompiledNet::outputs(std::span<const float> report) const {
  std::vector<Output> outputs;
  auto next = report.begin() + report::kOutputs;
  for (const Blob& output : source_.outputs) {
    const Shape& shape = output.value.shape();
    const auto first = std::exchange(next, next + (output.is_share ? shape.count() : 0));
    outputs.push_back(
        {output.name, output.is_share ? Tensor(shape, std::vector(first, next)) : blob(output.name),
         output.loss_weight});
    if (named_.divisors.contains(output.name))
      outputs.back().divisors = read(named_.divisors, output.name).values;
    if (output.metric) outputs.back().counts = read(named_.counts, output.name).values;
  }
  return outputs;
}

}  // namespace lockstep::inline net
