// The layers that transformers need beyond InnerProduct and Embed. Their blobs are samples x tokens
// x features.
#include "core/error.h"
#include "graph/ops/along.h"
#include "graph/ops/attention.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Value tokens_of(const Layer& layer) {
  const Value x = layer.bottom(0);
  if (x.shape().rank() != 3)
    fail("the bottom is {}, but must be samples x tokens x features.", x.shape());
  return x;
}

Values layer_norm_layer(Layer& layer) {
  const proto::LayerNormParameter& config = layer.config().layer_norm_param();
  if (!(config.eps() >= 0)) fail("eps must not be negative.");
  const Shape& shape = layer.bottom(0).shape();
  const Shape features = shape.slice(shape.axis(config.axis()), shape.rank());
  const Value scale = layer.parameter({.shape = features, .default_value = 1});
  const Value shift = layer.bias(features, {});
  return {layer_norm(layer.bottom(0), scale, shift, config.eps())};
}

Values gelu_layer(Layer& layer) {
  return {gelu(layer.bottom(0),
               layer.config().gelu_param().approximate() ? GeluForm::Tanh : GeluForm::Exact)};
}

Values matmul_layer(Layer& layer) {
  const proto::MatMulParameter& config = layer.config().matmul_param();
  return {matmul(layer.bottom(0), layer.bottom(1),
                 {config.transpose_left(), config.transpose_right()})};
}

// One bottom holds the query, the key and the value side by side.
Values attention_layer(Layer& layer) {
  const proto::AttentionParameter& config = layer.config().attention_param();
  if (config.num_heads() == 0) fail("attention_param needs a num_heads above 0.");
  const AttentionSettings settings{config.num_heads(), config.causal()};
  const Values& parts = layer.bottoms();
  if (tokens_of(layer).shape()[2] % 3 == 0 && parts.size() == 1)
    return {packed_attention(parts[0], settings)};
  if (parts.size() != 3)
    fail(
        "give the query, key and value as three bottoms, or as the thirds of one bottom's "
        "features.");
  return {attention(parts[0], parts[1], parts[2], settings)};
}

// Its blobs are a row for each position and, optionally, the class token.
Values position_embed_layer(Layer& layer) {
  const proto::PositionEmbedParameter& config = layer.config().position_embed_param();
  Value x = tokens_of(layer);
  const Shape shape = x.shape();
  const Index tokens = shape[1] + (config.class_token() ? 1 : 0);
  if (tokens > config.num_positions()) {
    fail("it is given {}, but num_positions is {}. Give it a shorter text or a smaller image.",
         counted(tokens, "token"), config.num_positions());
  }
  const Value table = layer.parameter({{config.num_positions(), shape[2]}, config.filler()});
  if (config.class_token())
    x = concat({broadcast(layer.parameter({{shape[2]}, config.filler()}), shape.with(1, 1)), x}, 1);
  return {x + (tokens == config.num_positions()
                   ? table
                   : take(table, 0, reshape(positions_along(1, x), {tokens})))};
}

// A second bottom chooses each sample's token: the first with the largest number there.
Values select_token_layer(Layer& layer) {
  const Value x = tokens_of(layer);
  const Shape& shape = x.shape();
  const Shape result{shape[0], shape[2]};
  if (layer.bottoms().size() == 1) {
    const Index index = layer.config().select_token_param().index();
    if (index < -shape[1] || index >= shape[1])
      fail("index is {}, but there are {}.", index, counted(shape[1], "token"));
    return {reshape(
        take(x, 1,
             constant(x, Tensor({1}, static_cast<float>(index < 0 ? index + shape[1] : index)))),
        result)};
  }
  if (layer.bottom(1).shape() != shape.slice(0, 2))
    fail("the second bottom is {}, but must have a number for each token of {}.",
         layer.bottom(1).shape(), shape);
  const Value scores = reshape(layer.bottom(1), shape.with(2, 1));
  const Value earliness = -positions_along(1, x);
  const Value chosen =
      largest(where(equal(scores, largest(scores, {1})), earliness, -INFINITY), {1});
  return {reshape(sum(where(equal(earliness, chosen), x, 0), {1}), result)};
}

// A single bottom holds both the query and the key, which multiply each other.
LayerTraits attention_traits(const proto::LayerParameter& layer) {
  return {.flat_bottom = layer.bottom_size() == 1 ? FlatBottom::Blocks : FlatBottom::IsMultiplied};
}

const Registration kTransformerLayers{
    {"LayerNorm", layer_norm_layer},
    {"GELU", gelu_layer},
    {"MatMul", matmul_layer, 2, 1, LayerTraits{.flat_bottom = FlatBottom::IsMultiplied}},
    {"Attention", attention_layer, {1, 3}, 1, attention_traits},
    {"PositionEmbed", position_embed_layer, 1, 1, LayerTraits{.flat_bottom = FlatBottom::IsAdded}},
    {"SelectToken", select_token_layer, {1, 2}},
};

}  // namespace
}  // namespace lockstep::inline layers
