// Interp: bilinear resizing with the corners aligned, as in PSPNet.
#include "graph/ops/along.h"
#include "layers/compositions.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Value resized(Value x, int axis, Index size) {
  const Index before = x.shape()[axis];
  if (size == before) return x;
  if (size < 1 || size > kExactInFloat) fail("cannot resize {} to a side of {}.", x.shape(), size);
  Tensor lower(Shape{size});
  Tensor weight(Shape{size});
  const Index steps = std::max<Index>(size - 1, 1);
  for (Index i = 0; i < size; ++i) {
    const Index whole = i * (before - 1) / steps;
    lower.values[i] = static_cast<float>(whole);
    weight.values[i] = static_cast<float>(i * (before - 1) % steps) / static_cast<float>(steps);
  }
  const Value index = constant(x, std::move(lower));
  const Value low = take(x, axis, index);
  return low + along(axis, low, constant(x, std::move(weight))) * (take(x, axis, index + 1) - low);
}

Index interp_size(const Layer& layer, int axis, Index before) {
  const proto::InterpParameter& config = layer.config().interp_param();
  if (layer.bottoms().size() > 1) return layer.bottom(1).shape()[axis];
  if (!config.has_zoom_factor() && !config.has_shrink_factor()) {
    if (!config.has_height() || !config.has_width()) {
      fail("give height and width, zoom_factor, shrink_factor or a second bottom.");
    }
    return axis == 2 ? config.height() : config.width();
  }
  if (config.zoom_factor() < 1 || config.shrink_factor() < 1)
    fail("the factors must be at least 1.");
  const Index gaps = std::min(before - 1, kExactInFloat);
  return gaps / config.shrink_factor() * config.zoom_factor() + 1;
}

Values interp_layer(Layer& layer) {
  const proto::InterpParameter& config = layer.config().interp_param();
  Value x = layer.bottom(0);
  if (x.shape().rank() != 4) fail("the bottom is {}, but needs four axes.", x.shape());
  for (const int axis : {3, 2}) {
    const Index kept = x.shape()[axis] + config.pad_beg() + config.pad_end();
    if (config.pad_beg() > 0 || config.pad_end() > 0 || kept < 1) {
      fail("pad_beg and pad_end must be at most 0, and leave something of {}.",
           layer.bottom(0).shape());
    }
    x = slice(x, axis, -Index{config.pad_beg()}, kept);
  }
  // An absurd top is refused here, before the tables for its sides are made.
  const Shape top = x.shape().slice(0, 2).joined(
      {interp_size(layer, 2, x.shape()[2]), interp_size(layer, 3, x.shape()[3])});
  return {resized(resized(x, 3, top[3]), 2, top[2])};
}

const Registration kInterpLayers{
    {"Interp",
     interp_layer,
     {1, 2},
     1,
     LayerTraits{.copies = Copying::Resampled, .reads_only_first_bottom = true}}};

}  // namespace
}  // namespace lockstep::inline layers
