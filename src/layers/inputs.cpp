// Input, DummyData and Data: where a net's blobs come from.
#include "data/datum_source.h"
#include "formats/blob.h"
#include "layers/filler.h"
#include "layers/layer.h"

namespace lockstep {
namespace {

// A setting that is given once for all tops, or once for each.
auto for_top(const auto& field, const char* name, int top, const Layer& layer) {
  if (field.size() != 1 && field.size() != layer.top_count()) {
    fail("give one {}, or one for each of the {}.", name, counted(layer.top_count(), "top"));
  }
  return field[field.size() == 1 ? 0 : top];
}

Values input_layer(Layer& layer) {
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

Values dummy_data_layer(Layer& layer) {
  const auto& fillers = layer.config().dummy_data_param().data_filler();
  Values tops;
  for (int top = 0; top < layer.top_count(); ++top) {
    const Shape written = dummy_shape(layer, top);
    const Shape shape = written.rank() > 0 ? written.with(0, layer.samples(written[0])) : written;
    const auto filler =
        fillers.empty() ? constant_filler(0) : for_top(fillers, "data_filler", top, layer);
    check_filler(filler, written);
    if (const auto distribution = distribution_of(filler, written)) {
      tops.push_back(layer.random(shape, *distribution));
    } else {
      // One sample serves for all, so that they do not depend on their rank.
      const Shape sample = shape.rank() > 0 ? shape.with(0, 1) : shape;
      const Shape distinct = filler.type() == "constant" ? Shape() : sample;
      tops.push_back(
          broadcast(layer.fixed_data(fill(filler, distinct, layer.random_key())), shape));
    }
  }
  return tops;
}

// Old nets have these settings in the data_param.
proto::TransformationParameter transform_of(const proto::LayerParameter& layer) {
  const proto::DataParameter& old = layer.data_param();
  proto::TransformationParameter transform;
  if (old.has_scale()) transform.set_scale(old.scale());
  if (old.has_mean_file()) transform.set_mean_file(old.mean_file());
  if (old.has_crop_size()) transform.set_crop_size(old.crop_size());
  if (old.has_mirror()) transform.set_mirror(old.mirror());
  transform.MergeFrom(layer.transform_param());
  return transform;
}

Values data_layer(Layer& layer) {
  const proto::DataParameter& config = layer.config().data_param();
  if (config.source().empty()) fail("data_param needs a source.");
  if (config.has_backend() && config.backend() != proto::DataParameter::LMDB) {
    fail("LevelDB is not supported. Convert {} to LMDB.", config.source());
  }
  return layer.read({config.batch_size(), config.shuffle(), config.rand_skip(), [&] {
                       return open_datum_source(config.source(),
                                                {transform_of(layer.config()), layer.training()});
                     }});
}

const Registration kInputLayers{
    {.name = "Input", .build = input_layer, .bottoms = 0, .tops = {1, Arity::kMany}},
    {.name = "DummyData", .build = dummy_data_layer, .bottoms = 0, .tops = {1, Arity::kMany}},
    {.name = "Data", .build = data_layer, .bottoms = 0, .tops = {1, 2}},
};

}  // namespace
}  // namespace lockstep
