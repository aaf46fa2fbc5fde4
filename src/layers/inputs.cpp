// The layers whose blobs the caller fills, or that make them up.
#include "formats/caffe/blob.h"
#include "layers/filler.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

// A setting that is given once for all tops, or once for each.
auto for_top(const auto& field, const char* name, int top, const Layer& layer) {
  if (field.size() != 1 && field.size() != layer.top_count()) {
    fail("give one {}, or one for each of the {}.", name, counted(layer.top_count(), "top"));
  }
  return field[field.size() == 1 ? 0 : top];
}

Values input_layer(Layer& layer) {
  if (layer.config().input_param().shape().empty()) {
    fail(
        "the input \"{}\" has no shape. Give a net's `input` an `input_shape {{ dim: ... }}`, or "
        "an Input layer a `shape`.",
        layer.config().top(0));
  }
  Values tops;
  for (int top = 0; top < layer.top_count(); ++top) {
    const auto& shapes = layer.config().input_param().shape();
    tops.push_back(layer.input(top, to_shape(for_top(shapes, "shape", top, layer))));
  }
  return tops;
}

Shape dummy_shape(const Layer& layer, int top) {
  const proto::DummyDataParameter& config = layer.config().dummy_data_param();
  if (config.num_size() == 0) return to_shape(for_top(config.shape(), "shape", top, layer));
  if (config.shape_size() > 0) fail("use shape or num, channels, height and width, not both.");
  return {
      for_top(config.num(), "num", top, layer), for_top(config.channels(), "channels", top, layer),
      for_top(config.height(), "height", top, layer), for_top(config.width(), "width", top, layer)};
}

// The filler's formulas take the shape as it is written, not this rank's.
Value dummy_top(Layer& layer, const proto::FillerParameter& filler, const Shape& written,
                const Shape& shape) {
  check_filler(filler, written);
  if (const auto distribution = distribution_of(filler, written))
    return layer.random(shape, *distribution);
  if (filler.type() == "gaussian") {
    const Value dense = layer.random(shape, Distribution::gaussian(filler.mean(), filler.std()));
    return dense * layer.random(shape, sparsity_mask(filler, written));
  }
  if (filler.type() == "positive_unitball") {
    const Value x = layer.random(shape, Distribution::uniform(0x1p-24F, 1));
    return x / sum(x, axes_from(1, x));
  }
  const Shape repeated = filler.type() == "bilinear" ? shape.slice(2, 4) : Shape();
  const Tensor pattern =
      fill(filler, repeated.rank() > 0 ? Shape{1, 1}.joined(repeated) : repeated, {});
  return broadcast(layer.fixed_data(pattern), shape);
}

Values dummy_data_layer(Layer& layer) {
  const auto& fillers = layer.config().dummy_data_param().data_filler();
  Values tops;
  for (int top = 0; top < layer.top_count(); ++top) {
    const Shape written = dummy_shape(layer, top);
    const Shape shape = written.rank() > 0 ? written.with(0, layer.samples(written[0])) : written;
    const auto filler =
        fillers.empty() ? constant_filler(0) : for_top(fillers, "data_filler", top, layer);
    tops.push_back(dummy_top(layer, filler, written, shape));
  }
  return tops;
}

const Registration kInputLayers{
    {"Input", input_layer, 0, {1, Arity::kMany}, LayerTraits{.role = LayerRole::Input}},
    {"DummyData",
     dummy_data_layer,
     0,
     {1, Arity::kMany},
     LayerTraits{.role = LayerRole::Synthetic}},
};

}  // namespace

std::optional<float> constant_value(const proto::LayerParameter& layer, int top) {
  if (traits_of(layer).role != LayerRole::Synthetic) return std::nullopt;
  const auto& fillers = layer.dummy_data_param().data_filler();
  if (fillers.empty()) return 0;
  const proto::FillerParameter& filler = fillers[std::min(top, fillers.size() - 1)];
  return filler.type() == "constant" ? std::optional(filler.value()) : std::nullopt;
}

}  // namespace lockstep::inline layers
