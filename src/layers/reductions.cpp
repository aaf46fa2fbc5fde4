// The layers that reduce axes: Reduction, BatchReduction and ArgMax.
#include "graph/ops/along.h"
#include "layers/compositions.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

using Reduction = proto::ReductionParameter;

// What is summed.
Value terms_of(Value x, const Reduction& config) {
  if (config.operation() == Reduction::ASUM) return abs(x);
  return config.operation() == Reduction::SUMSQ ? square(x) : x;
}

Value reduced(Value x, const Axes& axes, const Reduction& config) {
  if (config.operation() == Reduction::TOPK)
    return mean(top_k(x, axes[0], config.k()).values, axes);
  return config.operation() == Reduction::MEAN ? mean(x, axes) : sum(terms_of(x, config), axes);
}

Values reduction_layer(Layer& layer) {
  const Reduction& config = layer.config().reduction_param();
  if (config.operation() == Reduction::TOPK) fail("TOPK belongs to BatchReduction.");
  const Value x = layer.bottom(0);
  const int axis = x.shape().axis(config.axis());
  if (axis > 0)
    return {config.coeff() *
            reshape(reduced(x, axes_from(axis, x), config), x.shape().slice(0, axis))};
  // The samples of all ranks are reduced, as a loss's are.
  const Value total = config.coeff() * sum(terms_of(x, config));
  return {config.operation() == Reduction::MEAN ? layer.mean_over_ranks(total, x.shape().count())
                                                : layer.sum_over_ranks(total)};
}

// The elements whose places on an axis and on the next are equal, in place of those two axes.
Value diagonal(Value x, int axis) {
  const Shape& shape = x.shape();
  const Index size = shape[axis];
  if (shape[axis + 1] != size)
    fail("pos needs axes {} and {} of {} to be equal.", axis, axis + 1, shape);
  const Value merged = reshape(
      x, shape.slice(0, axis).joined({size * size}).joined(shape.slice(axis + 2, shape.rank())));
  return take(merged, axis, reshape(positions_along(axis, x), {size}) * (size + 1));
}

Values batch_reduction_layer(Layer& layer) {
  const proto::BatchReductionParameter& config = layer.config().batch_reduction_param();
  const Reduction& how = config.reduction_param();
  const int axis = layer.bottom(0).shape().axis(how.axis());
  const Value x = config.pos() ? diagonal(layer.bottom(0), axis) : layer.bottom(0);
  const Shape& shape = x.shape();
  if (config.level().empty() || (config.level_size() == 1 && config.level(0) == 1)) {
    return {reshape(reduced(x, {axis}, how),
                    shape.slice(0, axis).joined(shape.slice(axis + 1, shape.rank())))};
  }
  std::vector<Index> runs;
  for (const Index level : config.level()) runs.push_back(level * level);
  Values results;
  for (const Value run : split(x, axis, runs)) results.push_back(reduced(run, {axis}, how));
  return {concat(results, axis)};
}

Values arg_max_layer(Layer& layer) {
  const proto::ArgMaxParameter& config = layer.config().argmax_param();
  const Value x = stop_gradient(layer.bottom(0));
  const Shape& shape = x.shape();
  if (config.has_axis()) {
    const TopK best = top_k(x, shape.axis(config.axis()), config.top_k());
    return {config.out_max_val() ? best.values : best.positions};
  }
  const TopK best = top_k(reshape(x, {shape[0], 1, shape.count(1)}), 2, config.top_k());
  const Value y = config.out_max_val() ? concat({best.positions, best.values}, 1) : best.positions;
  return {
      reshape(y, y.shape().joined(Shape(std::vector<Index>(std::max(shape.rank() - 3, 0), 1))))};
}

const Registration kReductionLayers{
    {"Reduction", reduction_layer},
    {"BatchReduction", batch_reduction_layer},
    {"ArgMax", arg_max_layer, 1, 1, LayerTraits{.makes_ids = true}},
};

}  // namespace
}  // namespace lockstep::inline layers
