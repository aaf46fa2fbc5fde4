// Upsample: enlarging maps by repeating each element, as in the ports of YOLO.
#include <cmath>

#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Value with_slices_repeated(Value x, int axis, Index times) {
  const Shape once{x.shape().count(0, axis + 1), 1, x.shape().count(axis + 1)};
  const Value repeated = broadcast(reshape(x, once), once.with(1, times));
  return reshape(repeated, x.shape().with(axis, x.shape()[axis] * times));
}

Index common_upsample_factor(const proto::UpsampleParameter& config) {
  const float scale = config.scale();
  if (config.has_stride()) {
    // Beside a stride, Huawei's dialect multiplies the values by the scale.
    if (config.has_scale() && scale != 1)
      fail("give a stride or a scale, and not both. A Power layer can multiply the values.");
    return config.stride();
  }
  if (scale != std::floor(scale) || scale < 0 || scale > static_cast<float>(UINT32_MAX))
    fail("the scale is {}, but must be a whole number from 1 to 2^32. Or use Interp.", scale);
  return static_cast<Index>(scale);
}

// Returns the factors of the height and the width. The sides of the top overrule any scale.
std::array<Index, 2> upsample_factors(const proto::UpsampleParameter& config, const Shape& shape) {
  if (config.has_upsample_h() || config.has_upsample_w()) {
    const auto factor = [&](Index side, int axis) {
      if (side == 0 || shape[axis] == 0 || side % shape[axis] != 0) {
        fail("upsample_h and upsample_w must be multiples of the sides of {}. Or use Interp.",
             shape);
      }
      return side / shape[axis];
    };
    return {factor(config.upsample_h(), 2), factor(config.upsample_w(), 3)};
  }
  const Index common = common_upsample_factor(config);
  const Index height = config.has_scale_h() ? config.scale_h() : common;
  const Index width = config.has_scale_w() ? config.scale_w() : common;
  // The forks disagree on the default.
  if (height == 0 || width == 0) fail("upsample_param needs a scale of at least 1.");
  return {height, width};
}

Values upsample_layer(Layer& layer) {
  if (layer.bottoms().size() > 1) {
    fail(
        "with a second bottom this is the unpooling of SegNet (alexgkendall/caffe-segnet), which "
        "is not supported. Write it as a Python layer, or train with one bottom, whose elements "
        "are then repeated.");
  }
  const Value x = layer.bottom(0);
  if (x.shape().rank() != 4) fail("the bottom is {}, but needs four axes.", x.shape());
  const auto [height, width] = upsample_factors(layer.config().upsample_param(), x.shape());
  return {with_slices_repeated(with_slices_repeated(x, 3, width), 2, height)};
}

const Registration kUpsampleLayer{
    {"Upsample", upsample_layer, {1, 2}, 1, LayerTraits{.copies = Copying::All}}};

}  // namespace
}  // namespace lockstep::inline layers
