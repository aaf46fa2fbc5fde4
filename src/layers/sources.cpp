// The layers that read a data set, and the one that writes one.
#include "layers/sources.h"

#include "data/datasets/image_files.h"
#include "data/datasets/memory.h"
#include "data/datasets/open_dataset.h"
#include "data/paired_reading.h"
#include "graph/ops/along.h"
#include "graph/ops/unpack.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

// Old nets have four of the settings among those of the source.
Transform transform_of(const Layer& layer, const auto& old) {
  proto::TransformationParameter config;
  if constexpr (requires { old.scale(); }) {
    if (old.has_scale()) config.set_scale(old.scale());
    if (old.has_mean_file()) config.set_mean_file(old.mean_file());
    if (old.has_crop_size()) config.set_crop_size(old.crop_size());
    if (old.has_mirror()) config.set_mirror(old.mirror());
  }
  config.MergeFrom(layer.config().transform_param());
  return {config,
          layer.training(),
          {.pixels_are_labels = layer.use_of(0) == TopUse::ClassLabels,
           .has_label = layer.top_count() > 1}};
}

// The rows of the batch's own samples, without the spare ones for partners.
Value own_rows(const SourceBatch& batch, Value x) {
  return split(x, 0, {batch.samples, x.shape()[0] - batch.samples})[0];
}

// How much of each element of x is the sample's own, under the Mix of paired layers.
Value own_shares(const SourceBatch& batch, Value x) {
  const Value mixes = own_rows(batch, batch.fields[batch.fields.size() - 2]);
  const Values columns = split(mixes, 1, std::vector<Index>(Mix::kFloats, 1));
  const auto member = [&](std::size_t offset) {
    return along(0, x, reshape(columns[offset / sizeof(float)], {batch.samples}));
  };
  const Shape& shape = x.shape();
  if (!is_map(shape.slice(1, shape.rank()))) return member(offsetof(Mix, own_share));
  const auto between = [&](int axis, Value first, Value end) {
    const Value centres = (positions_along(axis, x) + 0.5) / shape[axis];
    return greater(centres, first) * greater(end, centres);
  };
  const Value is_pasted =
      between(shape.rank() - 2, member(offsetof(Mix, top)), member(offsetof(Mix, bottom))) *
      between(shape.rank() - 1, member(offsetof(Mix, left)), member(offsetof(Mix, right)));
  return where(is_pasted, 0, member(offsetof(Mix, own_weight)));
}

// A top of a layer that shares a mix, from its unmixed rows. Numbers are blended. Of ids, a
// loss has to weight the two.
Value mixed_top(Layer& layer, const SourceBatch& batch, Value rows, TopUse use) {
  const Value own = own_rows(batch, rows);
  const Value partner = take(rows, 0, own_rows(batch, batch.fields.back()));
  const Value share = own_shares(batch, own);
  if (use == TopUse::Numbers) return share * own + (1 - share) * partner;
  return layer.mixed(own, {partner, broadcast(share, own.shape())});
}

Values image_tops(Layer& layer, const SourceBatch& batch) {
  const Transform& transform = *batch.source.transform();
  const Value pixels = batch.fields[kPixelsField];
  const Value labels = batch.fields[kLabelField];
  const Shape& shape = pixels.shape();
  const bool pixels_are_ids = batch.shares_mix && layer.use_of(0) != TopUse::Numbers;
  const bool blends = (transform.mixes() || batch.shares_mix) && !pixels_are_ids;
  const PackedImages packed{pixels, batch.fields[kEditsField],
                            blends ? batch.fields.back() : Value(),
                            constant(pixels, transform.normalization().means(shape[1], shape[3])),
                            constant(pixels, transform.normalization().scales(shape[1], shape[3]))};
  const Value images = pixels_are_ids
                           ? mixed_top(layer, batch, unpack_images(packed, shape[0]), TopUse::Ids)
                           : unpack_images(packed, batch.samples);
  if (batch.shares_mix) return {images, mixed_top(layer, batch, labels, TopUse::Ids)};
  if (!transform.mixes()) return {images, labels};

  const auto own = [&](Value x) { return own_rows(batch, x); };
  return {images, layer.mixed(own(labels), {take(labels, 0, own(packed.partners)),
                                            own(batch.fields[kOwnShareField])})};
}

Values read_images(Layer& layer, const auto& config, bool shuffle, auto... options) {
  if (config.source().empty()) fail("the layer needs a source.");
  SourceRequest request{config.batch_size(), shuffle};
  if constexpr (requires { config.rand_skip(); }) request.most_skipped = config.rand_skip();
  request.skips_unreadable = config.skip_unreadable() || layer.config().skip_unreadable();
  request.open = [&] { return open_dataset(config, transform_of(layer, config), options...); };
  return image_tops(layer, layer.read(request));
}

Values data_layer(Layer& layer) {
  const proto::DataParameter& config = layer.config().data_param();
  return read_images(layer, config, config.shuffle());
}

// A folder's samples come class by class, in which order nothing can be learned.
Values image_data_layer(Layer& layer) {
  const proto::ImageDataParameter& config = layer.config().image_data_param();
  const bool shuffle =
      config.has_shuffle()
          ? config.shuffle()
          : layer.training() && kind_of_image_set(config.source()) != ImageSet::List;
  return read_images(layer, config, shuffle, layer.loader_threads());
}

Values video_data_layer(Layer& layer) {
  const proto::VideoDataParameter& config = layer.config().video_data_param();
  return read_images(layer, config, config.shuffle());
}

Values seg_data_layer(Layer& layer) {
  const proto::SegDataParameter& config = layer.config().seg_data_param();
  return read_images(layer, config, config.shuffle());
}

Values window_data_layer(Layer& layer) {
  return read_images(layer, layer.config().window_data_param(), true);
}

Values hdf5_data_layer(Layer& layer) {
  const proto::HDF5DataParameter& config = layer.config().hdf5_data_param();
  if (config.source().empty()) fail("hdf5_data_param needs a source.");
  if (layer.config().has_transform_param()) fail("HDF5Data takes no transform_param. Remove it.");
  const auto& tops = layer.config().top();
  const SourceBatch batch = layer.read({.batch_size = config.batch_size(),
                                        .shuffle = config.shuffle(),
                                        .skips_unreadable = layer.config().skip_unreadable(),
                                        .open = [&] {
                                          return open_dataset(config, {tops.begin(), tops.end()});
                                        }});
  if (!batch.shares_mix) return batch.fields;
  Values mixed;
  for (int top = 0; top < layer.top_count(); ++top)
    mixed.push_back(mixed_top(layer, batch, batch.fields[top], layer.use_of(top)));
  return mixed;
}

// As in Caffe, the arrays pass by any transform_param.
Values memory_data_layer(Layer& layer) {
  const proto::MemoryDataParameter& config = layer.config().memory_data_param();
  const Shape sample{config.channels(), config.height(), config.width()};
  if (sample.count() == 0) fail("memory_data_param needs channels, height and width.");
  return layer
      .read({.batch_size = config.batch_size(),
             .shuffle = config.shuffle(),
             .open = [&] { return std::make_unique<MemoryDataset>(sample); }})
      .fields;
}

Values hdf5_output_layer(Layer& layer) {
  const std::string& file = layer.config().hdf5_output_param().file_name();
  if (file.empty()) fail("hdf5_output_param needs a file_name.");
  if (layer.bottom(0).shape()[0] != layer.bottom(1).shape()[0])
    fail("its two bottoms must have the same number of samples.");
  layer.write(file, {{"data", layer.bottom(0)}, {"label", layer.bottom(1)}});
  return {};
}

const Registration kSourceLayers{
    {.name = "Data", .build = data_layer, .bottoms = 0, .tops = {1, 2}},
    {.name = "ImageData", .build = image_data_layer, .bottoms = 0, .tops = {1, 2}},
    {.name = "VideoData", .build = video_data_layer, .bottoms = 0, .tops = {1, 2}},
    {.name = "SegData", .build = seg_data_layer, .bottoms = 0, .tops = 2},
    {.name = "WindowData", .build = window_data_layer, .bottoms = 0, .tops = 2},
    {.name = "HDF5Data", .build = hdf5_data_layer, .bottoms = 0, .tops = {1, Arity::kMany}},
    {.name = "MemoryData", .build = memory_data_layer, .bottoms = 0, .tops = 2},
    {.name = "HDF5Output", .build = hdf5_output_layer, .bottoms = 2, .tops = 0},
};

}  // namespace

std::optional<Index> file_batch_size(const proto::LayerParameter& config) {
  const std::string& type = config.type();
  if (type == "Data") return config.data_param().batch_size();
  if (type == "ImageData") return config.image_data_param().batch_size();
  if (type == "VideoData") return config.video_data_param().batch_size();
  if (type == "SegData") return config.seg_data_param().batch_size();
  if (type == "WindowData") return config.window_data_param().batch_size();
  if (type == "HDF5Data") return config.hdf5_data_param().batch_size();
  return std::nullopt;
}

}  // namespace lockstep::inline layers
