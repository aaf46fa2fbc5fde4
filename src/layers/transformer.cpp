// The layers that transformers need beyond InnerProduct and Embed. Their blobs are samples x tokens
// x features.
#include <cmath>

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

Values rms_norm_layer(Layer& layer) {
  const proto::RMSNormParameter& config = layer.config().rms_norm_param();
  if (!(config.eps() >= 0)) fail("eps must not be negative.");
  const Shape& shape = layer.bottom(0).shape();
  const Shape rows = shape.slice(0, shape.axis(-1));
  const Index size = config.has_head_size() ? config.head_size() : shape[-1];
  if (size == 0 || shape[-1] % size != 0)
    fail("{} do not divide into heads of {}.", counted(shape[-1], "feature"), size);
  const Value x =
      reshape(layer.bottom(0), size < shape[-1] ? rows.joined({shape[-1] / size, size}) : shape);
  const Value scale = layer.parameter({.shape = {size}, .default_value = 1});
  return {reshape(x * (1 / sqrt(mean(square(x), {-1}) + config.eps())) * scale, shape)};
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

// Gives each query head a copy of its group's key or value.
Value repeated_for_heads(Value x, const proto::AttentionParameter& config) {
  const Index groups = config.num_key_value_heads();
  if (groups == 0 || groups == config.num_heads()) return x;
  const Shape& shape = x.shape();
  if (config.num_heads() % groups != 0 || shape.rank() != 3 || shape[2] % groups != 0) {
    fail("num_key_value_heads is {}, but must divide num_heads and the features of {}.", groups,
         shape);
  }
  const Index copies = config.num_heads() / groups;
  const Shape by_group = shape.slice(0, 2).joined({groups, 1, shape[2] / groups});
  return reshape(broadcast(reshape(x, by_group), by_group.with(3, copies)),
                 shape.with(2, shape[2] * copies));
}

// The keys from a query's own back to the start of its window, or of its packed example. Empty if
// it sees all that come before it.
Value earlier_keys(Layer& layer, const proto::AttentionParameter& config) {
  const Value x = tokens_of(layer);
  const Value positions = layer.packed_positions();
  const Index window = config.window();
  if (!positions && window == 0) return {};
  if (!config.causal() || layer.bottoms().size() % 2 == 0)
    fail("with a window or packed texts, it must be causal and have no bottom of key ranges.");
  if (!positions && window >= x.shape()[1]) return {};
  const Shape each = x.shape().with(2, 1);
  const Value last = broadcast(positions_along(1, x), each);
  Value reach = positions ? reshape(positions, each) : last;
  if (window > 0) reach = where(greater(window, reach), reach, window - 1);
  return concat({last - reach, last}, 2);
}

Values thirds_of(Value x) {
  const Shape tokens = x.shape().slice(0, 2);
  const Index features = x.shape()[2] / 3;
  Values parts = split(reshape(x, tokens.joined({3, features})), 2, {1, 1, 1});
  for (Value& part : parts) part = reshape(part, tokens.joined({features}));
  return parts;
}

Value attention_in_decoding(Layer& layer, const DecodingStep& step) {
  const proto::AttentionParameter& config = layer.config().attention_param();
  if (!config.causal() || layer.bottoms().size() % 2 == 0)
    fail("to generate text, it must be causal and have no bottom of key ranges.");
  const Values parts = layer.bottoms().size() == 1 ? thirds_of(tokens_of(layer)) : layer.bottoms();
  const Index head_size = parts[0].shape()[2] / config.num_heads();
  const Value cache =
      layer.cache({2, parts[1].shape()[2] / head_size, step.cache_tokens, head_size});
  return cached_attention(parts[0], parts[1], parts[2], cache, step.row, config.window());
}

// One bottom holds the query, the key and the value side by side. A bottom after those three has
// the first and the last key that each query sees.
Values attention_layer(Layer& layer) {
  const proto::AttentionParameter& config = layer.config().attention_param();
  if (config.num_heads() == 0) fail("attention_param needs a num_heads above 0.");
  if (const DecodingStep* step = layer.decoding()) return {attention_in_decoding(layer, *step)};
  const AttentionSettings settings{config.num_heads(), config.causal()};
  const Values& parts = layer.bottoms();
  const Value own_ranges = earlier_keys(layer, config);
  const Value key_ranges = parts.size() % 2 == 0 ? parts.back() : own_ranges;
  if (parts.size() > 2) {
    return {attention(parts[0], repeated_for_heads(parts[1], config),
                      repeated_for_heads(parts[2], config), settings, key_ranges)};
  }
  if (parts[0].shape()[2] % 3 != 0 || config.has_num_key_value_heads())
    fail(
        "give the query, key and value as three bottoms, or as the thirds of one bottom's "
        "features.");
  return {packed_attention(parts[0], settings, key_ranges)};
}

// The matrix that resizes a line as PyTorch's bicubic interpolation does, without aligned corners.
Tensor bicubic_matrix(Index from, Index to) {
  constexpr double kA = -0.75;
  Tensor matrix(Shape{to, from});
  for (Index row = 0; row < to; ++row) {
    const double centre =
        (static_cast<double>(row) + 0.5) * static_cast<double>(from) / static_cast<double>(to) -
        0.5;
    for (int tap = -1; tap <= 2; ++tap) {
      const double place = std::floor(centre) + tap;
      const double d = std::abs(centre - place);
      matrix.values[row * from + std::clamp<Index>(std::llround(place), 0, from - 1)] +=
          static_cast<float>(d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1
                                    : (((d - 5) * d + 8) * d - 4) * kA);
    }
  }
  return matrix;
}

// Resizes the table's square of patches to the grid that the settings ask for.
Value resized_positions(Value table, const proto::PositionEmbedParameter& config) {
  const Index height = config.grid_height(), width = config.grid_width();
  const Index others = config.class_token() ? 1 : 0;
  const Index patches = table.shape()[0] - others, features = table.shape()[1];
  const Index side = std::llround(std::sqrt(patches));
  if (side * side != patches || patches == 0)
    fail("num_positions leaves {} for the patches, which is no square.", counted(patches, "row"));
  const Values parts = split(table, 0, {others, patches});
  const Value rows = matmul(constant(table, bicubic_matrix(side, height)),
                            reshape(parts[1], {side, side * features}));
  const Value grid = matmul(transpose(reshape(rows, {height, side, features}), {0, 2, 1}),
                            constant(table, bicubic_matrix(side, width)), {.right = true});
  return concat({parts[0], reshape(transpose(grid, {0, 2, 1}), {height * width, features})}, 0);
}

// Its blobs are a row for each position and, optionally, the class token.
Values position_embed_layer(Layer& layer) {
  const proto::PositionEmbedParameter& config = layer.config().position_embed_param();
  Value x = tokens_of(layer);
  const Shape shape = x.shape();
  const Value packed = layer.packed_positions();
  const Index first = config.first_position();
  DecodingStep* const step = layer.decoding();
  if (step != nullptr)
    step->max_length = std::min(step->max_length, config.num_positions() - first);
  const Index tokens = step != nullptr ? step->max_length
                       : packed        ? layer.longest_example()
                                       : shape[1] + (config.class_token() ? 1 : 0);
  const bool has_grid = config.has_grid_height() || config.has_grid_width();
  if (has_grid &&
      (first > 0 || Shape{config.grid_height(), config.grid_width()}.count() != shape[1])) {
    fail("its grid is {}x{}, so it needs that many patches and no first_position, but is given {}.",
         config.grid_height(), config.grid_width(), counted(shape[1], "token"));
  }
  if (packed && (has_grid || config.class_token()))
    fail("packed texts have neither a grid nor a class token.");
  if (!has_grid && first + tokens > config.num_positions()) {
    fail("it is given {}, but num_positions is {}{}. Give it a shorter text or a smaller image.",
         counted(tokens, "token"), config.num_positions(),
         first > 0 ? fmt::format(", of which first_position skips {}", first) : "");
  }
  Value table = layer.parameter({{config.num_positions(), shape[2]}, config.filler()});
  if (config.class_token())
    x = concat({broadcast(layer.parameter({{shape[2]}, config.filler()}), shape.with(1, 1)), x}, 1);
  if (has_grid) table = resized_positions(table, config);
  if (tokens == table.shape()[0] && !packed) return {x + table};
  const Value positions = packed ? packed : reshape(positions_along(1, x), {tokens});
  return {x + take(table, 0, first > 0 ? positions + first : positions)};
}

// The second bottom, which must have a number for each token, lined up with the first.
Value number_of_each_token(const Layer& layer) {
  const Shape shape = tokens_of(layer).shape();
  if (layer.bottom(1).shape() != shape.slice(0, 2))
    fail("the second bottom is {}, but must have a number for each token of {}.",
         layer.bottom(1).shape(), shape);
  return reshape(layer.bottom(1), shape.with(2, 1));
}

// Each sample's first token with the largest of these scores.
Value best_token(Value x, Value scores) {
  const Value earliness = -positions_along(1, x);
  const Value chosen =
      largest(where(equal(scores, largest(scores, {1})), earliness, -INFINITY), {1});
  return sum(where(equal(earliness, chosen), x, 0), {1});
}

// Only the tokens whose number in the second bottom is above 0 count.
Values pool_tokens_layer(Layer& layer) {
  using Pool = proto::PoolTokensParameter;
  const Value x = tokens_of(layer);
  const Value counts = greater(number_of_each_token(layer), 0);
  const Value places = counts * (positions_along(1, x) + 1);
  const auto weighted_sum = [&](Value weights) { return sum(where(counts, weights * x, 0), {1}); };
  const auto total = [](Value weights) { return where(sum(weights, {1}), sum(weights, {1}), 1); };
  const Value pooled = [&] {
    switch (layer.config().pool_tokens_param().pool()) {
      case Pool::MAX: return best_token(x, where(counts, x, -INFINITY));
      case Pool::LAST: return best_token(x, places);
      case Pool::WEIGHTED_MEAN: return weighted_sum(places) / total(places);
      case Pool::MEAN_SQRT_LEN: return weighted_sum(counts) / sqrt(total(counts));
      case Pool::MEAN: break;
    }
    return weighted_sum(counts) / total(counts);
  }();
  return {reshape(pooled, {x.shape()[0], x.shape()[2]})};
}

// A second bottom chooses each sample's token: the first with the largest number there.
Values select_token_layer(Layer& layer) {
  const Value x = tokens_of(layer);
  const Shape& shape = x.shape();
  const Shape result{shape[0], shape[2]};
  const Index index = layer.config().select_token_param().index();
  if (const DecodingStep* step = layer.decoding()) {
    if (layer.bottoms().size() > 1 || index != -1)
      fail("to generate text, it can only select the last token. Give it index: -1.");
    return {take(reshape(x, shape.slice(1, 3)), 0, step->row.last_tokens)};
  }
  if (layer.bottoms().size() == 1) {
    if (index < -shape[1] || index >= shape[1])
      fail("index is {}, but there are {}.", index, counted(shape[1], "token"));
    return {reshape(
        take(x, 1,
             constant(x, Tensor({1}, static_cast<float>(index < 0 ? index + shape[1] : index)))),
        result)};
  }
  return {reshape(best_token(x, number_of_each_token(layer)), result)};
}

// A single bottom holds both the query and the key, which multiply each other.
LayerTraits attention_traits(const proto::LayerParameter& layer) {
  return {.flat_bottom = layer.bottom_size() <= 2 ? FlatBottom::Blocks : FlatBottom::IsMultiplied};
}

const Registration kTransformerLayers{
    {"LayerNorm", layer_norm_layer, 1, 1, LayerTraits{.is_norm = true}},
    {"RMSNorm", rms_norm_layer, 1, 1, LayerTraits{.is_norm = true}},
    {"GELU", gelu_layer},
    {"MatMul", matmul_layer, 2, 1, LayerTraits{.flat_bottom = FlatBottom::IsMultiplied}},
    {"Attention", attention_layer, {1, 4}, 1, attention_traits},
    {"PositionEmbed", position_embed_layer, 1, 1, LayerTraits{.flat_bottom = FlatBottom::IsAdded}},
    {"SelectToken", select_token_layer, {1, 2}},
    {"PoolTokens", pool_tokens_layer, 2},
};

}  // namespace
}  // namespace lockstep::inline layers
