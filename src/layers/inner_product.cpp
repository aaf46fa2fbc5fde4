// InnerProduct.
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Values inner_product_layer(Layer& layer) {
  const proto::InnerProductParameter& config = layer.config().inner_product_param();
  const Shape& shape = layer.bottom(0).shape();
  const int axis = shape.axis(config.axis());
  const Index inputs = shape.count(axis);
  const Index outputs = config.num_output();
  if (outputs == 0) fail("inner_product_param needs a num_output above 0.");

  const Shape stored = config.transpose() ? Shape{inputs, outputs} : Shape{outputs, inputs};
  const Value weights = layer.parameter({stored, config.weight_filler()});
  const Value x =
      reshape(layer.bottom(0), (axis > 0 ? shape.slice(0, axis) : Shape{1}).joined({inputs}));
  Value y = matmul(x, weights, {.right = !config.transpose()});
  if (config.bias_term()) y = y + layer.bias({outputs}, config.bias_filler());
  return {reshape(y, shape.slice(0, axis).joined({outputs}))};
}

LayerTraits inner_product_traits(const proto::LayerParameter& layer) {
  LayerTraits traits{.makes_ids = true, .has_matrix_first = true};
  if (layer.inner_product_param().axis() == 1 && !layer.inner_product_param().transpose()) {
    traits.add_bias = [](proto::LayerParameter& own) {
      own.mutable_inner_product_param()->set_bias_term(true);
    };
  }
  return traits;
}

const Registration kInnerProductLayers{
    {"InnerProduct", inner_product_layer, 1, 1, inner_product_traits}};

}  // namespace
}  // namespace lockstep::inline layers
