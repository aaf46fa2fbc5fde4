#include "predictor/sizing.h"

#include <cmath>

#include "compiler/sample_mixing.h"
#include "core/error.h"
#include "net/memory_budget.h"

namespace lockstep::predictor {
namespace {

Index largest_blob(const Stage& stage) {
  Index largest = 1;
  for (const auto& [name, shape] : stage.inputs) largest = std::max(largest, shape.count());
  for (const DeployLayer& layer : stage.layers) {
    for (const auto& [name, shape] : layer.tops) largest = std::max(largest, shape.count());
  }
  return largest;
}

InferencePlan plan_for(const ModelFile& net, const Shape& sample, Index samples) {
  return plan_inference(net.taking(Shape{samples}.joined(sample)), net.outputs());
}

// A net may fold something into its first axis, such as the segments of a clip.
Shapes rows_of(const InferencePlan& plan, Index samples) {
  Shapes rows;
  for (const auto& [name, shape] : whole_of(plan).outputs) {
    if (shape.rank() == 0 || shape.count() == 0 || shape[0] % samples != 0) {
      fail("{}: \"{}\" is {} for {}, so its first axis does not count them. Name another blob.",
           plan.original.description.file, name, shape, counted(samples, "sample"));
    }
    rows[name] =
        shape[0] == samples ? shape.slice(1, shape.rank()) : shape.with(0, shape[0] / samples);
  }
  return rows;
}

std::vector<Shape> weight_shapes(const InferencePlan& plan) {
  std::vector<Shape> shapes;
  for (const ParameterInfo& parameter : plan.original.parameters.all())
    shapes.push_back(parameter.request.shape);
  return shapes;
}

// How many sessions of the stage fit the context's memory.
Index sessions_that_fit(const Context& context, const InferencePlan& plan, const Stage& stage,
                        std::optional<Precision> precision) {
  const Context alone = context.reopen();
  const Net net(describe_stage(plan, stage), alone,
                {.compile = {.precision = precision}, .access = WeightAccess::ReadOnly});
  ProgramKey key;
  for (const auto& [name, shape] : stage.outputs)
    key.kept.insert(net.info().tops_named(name).back());
  // A batch's outputs wait on the host to be written.
  const Index results = total_count(stage.outputs) * size_of(DataType::Float32);
  const Index weights = net.parameters().weight_bytes();
  const Index session = MemoryBudget(net, key, {}, {}).total() - weights + results;
  // Sessions share the weights, which may also have a packed copy, and be in memory as their file.
  return (context.memory_bytes - 3 * weights) / std::max<Index>(session, 1);
}

}  // namespace

Shapes row_shapes(const ModelFile& net, const Shape& sample) {
  return rows_of(plan_for(net, sample, net.own_batch()), net.own_batch());
}

// An image of 4x16 needs as many weights as one of 8x8, so a larger image is tried too.
void RowShapes::keep_weights_of(const Shape& usual) {
  weights_ = weight_shapes(plan_for(net_, usual, net_.own_batch()));
  known_.clear();
  if (usual.rank() == 3 && !accepts({usual[0], 2 * usual[1], 2 * usual[2]})) only_sample_ = usual;
  known_.clear();
}

Shapes RowShapes::plan(const Shape& sample) const {
  if (only_sample_ && sample != only_sample_) {
    fail(
        "it is {}, unlike the first input, and the net takes only {}. Give --resize and "
        "--crop_size.",
        sample, *only_sample_);
  }
  const InferencePlan own = plan_for(net_, sample, net_.own_batch());
  if (weights_ && weight_shapes(own) != weights_)
    fail("it is {}, for which the net would need weights of other shapes.", sample);
  return rows_of(own, net_.own_batch());
}

Shapes RowShapes::of(const Shape& sample) const {
  constexpr std::size_t kMostRemembered = 1 << 16;
  const std::lock_guard lock(mutex_);
  if (!known_.contains(sample)) {
    if (known_.size() == kMostRemembered) known_.clear();
    try {
      known_.emplace(sample, plan(sample));
    } catch (const Error& error) {
      known_.emplace(sample, error);
    }
  }
  if (const Error* const error = std::get_if<Error>(&known_.at(sample))) throw Error(*error);
  return std::get<Shapes>(known_.at(sample));
}

bool RowShapes::accepts(const Shape& sample) const {
  try {
    of(sample);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Index usual_batch(const ModelFile& net, const Shape& sample, bool on_gpu) {
  const InferencePlan plan = plan_for(net, sample, net.own_batch());
  const Index floats_each = divide_up(largest_blob(whole_of(plan)), net.own_batch());
  const Index most_floats = on_gpu ? 1 << 27 : 1 << 23;
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(
      std::clamp<Index>(most_floats / floats_each, 1, on_gpu ? 256 : 8))));
}

InferencePlan plan_batch(const ModelFile& net, const Shape& sample, Index samples) {
  try {
    InferencePlan plan = plan_for(net, sample, samples);
    if (rows_of(plan, samples) != row_shapes(net, sample))
      fail("the shapes of the net's outputs do not follow the batch.");
    return plan;
  } catch (const Error& error) {
    fail("{} That is for a batch of {}. If the net takes only its own, give --batch_size {}.",
         error.what(), samples, net.own_batch());
  }
}

void check_rows_are_independent(const ModelFile& net, const Shape& sample, Index samples) {
  const auto net_for = [&](Index count) { return net.taking(Shape{count}.joined(sample)); };
  require_independent_rows(net_for, net.outputs(), samples, net.own_batch());
}

Batching::Batching(Index most_samples, Index views)
    : inputs(std::max<Index>(most_samples / views, 1)),
      samples(divide_up(inputs * views, divide_up(inputs * views, most_samples))) {}

// On the CPU, a few hundred tokens fill the kernels. A GPU takes more, but not so many that a small
// job would be mostly padding.
Index texts_per_batch(Index length, Index in_part, bool on_gpu) {
  const Index tokens = on_gpu ? std::min<Index>(8 * in_part, 1 << 14) : 1 << 8;
  return std::max<Index>(tokens / length, 1);
}

Index usual_part_size(Index inputs) {
  const auto share = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(inputs / 32)));
  return std::clamp<Index>(share, 256, 16384);
}

Index prompts_per_part(Index prompts) {
  const auto root = static_cast<std::uint64_t>(std::sqrt(std::max<Index>(prompts, 1)));
  return std::min<Index>(static_cast<Index>(std::bit_floor(root)), 64);
}

int session_count(const Context& context, const InferencePlan& plan, const Stage& stage,
                  std::optional<Precision> precision, Index tasks) {
  const Index wanted = std::min<Index>(tasks, context.gpu ? 2 : context.cpu_threads);
  if (wanted <= 1) return 1;
  const auto most = static_cast<int>(
      std::clamp<Index>(sessions_that_fit(context, plan, stage, precision), 1, wanted));
  return context.gpu ? most
                     : static_cast<int>(context.cpu_threads / divide_up(context.cpu_threads, most));
}

}  // namespace lockstep::predictor
