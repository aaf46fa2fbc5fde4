// InnerProduct, and its low-rank adapter.
#include <cmath>

#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

// As in PEFT, A starts uniform and B as zeros, so that a new adapter changes nothing.
Value adapter(Layer& layer, Value x, Index outputs) {
  const proto::LoRAParameter& config = layer.config().inner_product_param().lora();
  const Index rank = config.rank();
  if (rank == 0) fail("lora needs a rank above 0.");
  if (!(config.dropout() >= 0 && config.dropout() < 1))
    fail("lora's dropout must be from 0 to below 1.");
  const Index inputs = x.shape()[-1];
  proto::FillerParameter uniform;
  uniform.set_type("uniform");
  uniform.set_max(1 / std::sqrt(static_cast<float>(inputs)));
  uniform.set_min(-uniform.max());
  proto::FillerParameter zeros;
  zeros.set_type("constant");
  const Value down =
      layer.parameter({.shape = {rank, inputs}, .filler = uniform, .is_adapter = true});
  const Value up = layer.parameter({.shape = {outputs, rank}, .filler = zeros, .is_adapter = true});
  if (const float kept = 1 - config.dropout(); layer.training() && kept < 1)
    x = x * layer.random_like(x, Distribution::bernoulli(kept, 1 / kept));
  const double scale = config.has_alpha() ? config.alpha() / static_cast<double>(rank) : 1;
  const Value hidden = matmul(x, down, {.right = true});
  return matmul(scale == 1 ? hidden : scale * hidden, up, {.right = true});
}

Values inner_product_layer(Layer& layer) {
  const proto::InnerProductParameter& config = layer.config().inner_product_param();
  const Shape& shape = layer.bottom(0).shape();
  const int axis = shape.axis(config.axis());
  const Index inputs = shape.count(axis);
  const Index outputs = config.num_output();
  if (outputs == 0) fail("inner_product_param needs a num_output above 0.");

  const Shape stored = config.transpose() ? Shape{inputs, outputs} : Shape{outputs, inputs};
  const ParameterRole role = config.has_lora() ? ParameterRole::Frozen : ParameterRole::Learned;
  const Value weights =
      layer.parameter({.shape = stored, .filler = config.weight_filler(), .role = role});
  const Value x =
      reshape(layer.bottom(0), (axis > 0 ? shape.slice(0, axis) : Shape{1}).joined({inputs}));
  Value y = matmul(x, weights, {.right = !config.transpose()});
  if (config.bias_term()) {
    y = y +
        layer.parameter(
            {.shape = {outputs}, .filler = config.bias_filler(), .role = role, .is_bias = true});
  }
  if (config.has_lora()) y = y + adapter(layer, x, outputs);
  return {reshape(y, shape.slice(0, axis).joined({outputs}))};
}

LayerTraits inner_product_traits(const proto::LayerParameter& layer) {
  LayerTraits traits{.makes_ids = true, .has_matrix_first = true};
  const proto::InnerProductParameter& config = layer.inner_product_param();
  if (config.has_lora()) {
    traits.is_random_in_training = config.lora().dropout() > 0;
    // A bias that the layer lacks comes last, where a file that has one is noticed.
    traits.blob_names = {"weight", "lora_A.weight", "lora_B.weight"};
    traits.blob_names.insert(
        config.bias_term() ? traits.blob_names.begin() + 1 : traits.blob_names.end(), "bias");
  } else if (config.axis() == 1 && !config.transpose()) {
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
