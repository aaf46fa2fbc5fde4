// Eltwise: sums, products and maxima of blobs of one shape.
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

using Eltwise = proto::EltwiseParameter;

Value weighted_bottom(Layer& layer, int i) {
  const Eltwise& config = layer.config().eltwise_param();
  const Value x = layer.bottom(i);
  const float coefficient = config.coeff_size() > 0 ? config.coeff(i) : 1;
  if (coefficient == 1 || config.operation() == Eltwise::MAX) return x;
  if (config.operation() != Eltwise::STOCHASTIC_SUM || !layer.training()) return coefficient * x;
  return x * layer.random_for_batch(Distribution::bernoulli(coefficient, 1));
}

Values eltwise_layer(Layer& layer) {
  const Eltwise& config = layer.config().eltwise_param();
  const int count = static_cast<int>(layer.bottoms().size());
  if (config.coeff_size() > 0 && config.coeff_size() != count)
    fail("give one coeff for each bottom.");
  if (config.coeff_size() > 0 && config.operation() == Eltwise::PROD) fail("PROD takes no coeff.");

  Value result = weighted_bottom(layer, 0);
  for (int i = 1; i < count; ++i) {
    const Value x = weighted_bottom(layer, i);
    if (x.shape() != result.shape()) {
      fail(
          "bottom \"{}\" is {}, but \"{}\" is {}. Check the layers that make them: they must be "
          "alike.",
          layer.config().bottom(0), result.shape(), layer.config().bottom(i), x.shape());
    }
    if (config.operation() == Eltwise::PROD) {
      result = result * x;
    } else if (config.operation() != Eltwise::MAX) {
      result = result + x;
    } else if (i == 1) {  // In Caffe a tie goes to the second bottom, and not to later ones.
      result = where(greater(result, x), result, x);
    } else {
      result = where(greater(x, result), x, result);
    }
  }
  return {result};
}

LayerTraits eltwise_traits(const proto::LayerParameter& layer) {
  const proto::EltwiseParameter& config = layer.eltwise_param();
  const bool is_product = config.operation() == proto::EltwiseParameter::PROD;
  return {.is_random_in_training = config.operation() == proto::EltwiseParameter::STOCHASTIC_SUM,
          .flat_bottom = is_product ? FlatBottom::IsMultiplied : FlatBottom::IsAdded,
          .subtracts = layer.bottom_size() == 2 && config.coeff_size() == 2 &&
                       config.coeff(0) * config.coeff(1) < 0};
}

const Registration kEltwiseLayers{{"Eltwise", eltwise_layer, {2, Arity::kMany}, 1, eltwise_traits}};

}  // namespace
}  // namespace lockstep::inline layers
