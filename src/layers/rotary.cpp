// Rotary position embedding. One RotaryTable serves all the Rotate layers of a net.
#include "core/error.h"
#include "graph/ops/along.h"
#include "graph/ops/rotations.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

// The bottom only tells the samples and their tokens.
Values rotary_table_layer(Layer& layer) {
  const proto::RotaryParameter& config = layer.config().rotary_param();
  const Shape& shape = layer.bottom(0).shape();
  if (shape.rank() < 2) fail("the bottom is {}, but must start with samples x tokens.", shape);
  if (config.frequency().empty()) fail("rotary_param needs a frequency for each pair of a head.");
  if (DecodingStep* const step = layer.decoding(); step != nullptr && config.num_positions() > 0)
    step->max_length = std::min<Index>(step->max_length, config.num_positions());
  const Value frequencies = constant(
      layer.bottom(0),
      Tensor({config.frequency_size()}, {config.frequency().begin(), config.frequency().end()}));
  if (const Value positions = layer.packed_positions())
    return {rotations(positions, frequencies, config.magnitude())};
  const Value positions = reshape(positions_along(1, layer.bottom(0)), {shape[1]});
  const Value table = rotations(positions, frequencies, config.magnitude());
  return {broadcast(table, Shape{shape[0]}.joined(table.shape()))};
}

// Multiplies the two halves of each head by the table's matrices, or else by their transposes.
Value rotated(Value x, Value table, bool is_inverse) {
  const Shape tokens = x.shape().slice(0, 2);
  const Index pairs = table.shape()[4];
  const Values halves =
      split(reshape(x, tokens.joined({x.shape()[2] / (2 * pairs), 2, pairs})), 3, {1, 1});
  const Values factors = split(table, is_inverse ? 3 : 2, {1, 1});
  const auto term = [&](int half) {
    return halves[half] * reshape(factors[half], tokens.joined({1, 2, pairs}));
  };
  return reshape(term(0) + term(1), x.shape());
}

// The gradient is the inverse rotation, which fuses into one kernel. That of the slices would not.
Values rotate_layer(Layer& layer) {
  const Value x = layer.bottom(0);
  const Value table = stop_gradient(layer.bottom(1));
  const Shape& shape = table.shape();
  if (x.shape().rank() != 3 || shape.rank() != 5 ||
      shape.slice(0, 4) != x.shape().slice(0, 2).joined({2, 2}) || shape[4] == 0 ||
      x.shape()[2] % (2 * shape[4]) != 0) {
    fail(
        "the bottoms are {} and {}, but must be samples x tokens x features, and a RotaryTable of "
        "those tokens with a frequency for each pair of a head.",
        x.shape(), shape);
  }
  return {with_gradient(rotated(x, table, false), x,
                        [table](Value dy) { return rotated(dy, table, true); })};
}

const Registration kRotaryLayers{{"RotaryTable", rotary_table_layer}, {"Rotate", rotate_layer, 2}};

}  // namespace
}  // namespace lockstep::inline layers
