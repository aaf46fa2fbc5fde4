#include "solver/optimizer.h"

#include "graph/ops/update.h"

namespace lockstep {
namespace {

UpdateRule rule_of(const SolverConfig& config) {
  // In the order of the old enum.
  const std::vector<std::string> names{"SGD", "Nesterov"};
  config.require(!config->has_type() || !config->has_solver_type(), "solver_type",
                 "and type are both set. Keep type.");
  const bool is_old = config->has_solver_type();
  const Index index = is_old ? Index{config->solver_type()}
                             : std::ranges::find(names, config->type()) - names.begin();
  const std::string given =
      is_old ? proto::SolverParameter::SolverType_Name(config->solver_type()) : config->type();
  config.require(index < std::ssize(names), is_old ? "solver_type" : "type",
                 fmt::format("\"{}\" is not supported.{}", given, suggestion(given, names)));
  return static_cast<UpdateRule>(index);
}

Tensor block_multipliers(const Parameters& parameters) {
  Tensor table(Shape{parameters.learned_floats() / kParameterBlock, 2});
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.learned) continue;
    for (Index i = 0; i < parameter.padded_count(); i += kParameterBlock) {
      const Index block = (parameter.offset + i) / kParameterBlock;
      table.values[2 * block] = parameter.spec.lr_mult();
      table.values[2 * block + 1] = parameter.spec.decay_mult();
    }
  }
  return table;
}

}  // namespace

UpdateSettings update_settings(const SolverConfig& config) {
  const std::string& decay = config->regularization_type();
  config.require(decay == "L1" || decay == "L2", "regularization_type", R"(must be "L1" or "L2".)");
  return {.rule = rule_of(config),
          .momentum = config->momentum(),
          .weight_decay = config->weight_decay(),
          .l1_decay = decay == "L1",
          .gradient_scale = 1 / static_cast<float>(config->iter_size()),
          .clip_norm = config->clip_gradients(),
          .keep_step = config->snapshot_diff()};
}

Optimizer::Optimizer(const UpdateSettings& settings, Net& net, Executor& executor)
    : parameters_(net.parameters()),
      history_(executor.allocate_zeros(parameters_.learned_floats() * size_of(DataType::Float32))) {
  net.set_update(
      [settings, history = history_, &parameters = parameters_](Value weights, Value gradients) {
        Graph& graph = weights.graph();
        const Value state = graph.declare(
            {.shape = weights.shape(), .storage = Storage::External, .address = history.get()});
        update_weights({weights, gradients, state}, graph.constant(block_multipliers(parameters)),
                       settings);
      });
}

std::vector<Tensor> Optimizer::history() const {
  std::vector<Tensor> blobs;
  for (int i = 0; const Parameter& parameter : parameters_.all()) {
    blobs.push_back(parameters_.read({i++, parameter.request.shape}, elements<float>(history_)));
  }
  return blobs;
}

void Optimizer::set_history(const std::vector<StoredBlob>& blobs) {
  const std::vector<Parameter>& all = parameters_.all();
  constexpr auto kRemedy =
      "Resume with the net and solver type that wrote it, or start from its "
      ".caffemodel with --weights.";
  if (blobs.size() != all.size()) {
    fail("it holds {}, but this solver keeps {}. {}", counted(std::ssize(blobs), "history blob"),
         all.size(), kRemedy);
  }
  for (int i = 0; i < std::ssize(all); ++i) {
    const Shape& shape = all[i].request.shape;
    if (!blobs[i].fits(shape)) {
      fail("its history blob {} is {}, but the net's is {}. {}", i, blobs[i].tensor.shape, shape,
           kRemedy);
    }
    parameters_.write({i, shape}, blobs[i].tensor, elements<float>(history_));
  }
}

}  // namespace lockstep
