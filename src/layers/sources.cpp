// The layers that read a data set, and the one that writes one.
#include "data/datasets/image_files.h"
#include "data/datasets/memory.h"
#include "data/datasets/open_dataset.h"
#include "data/paired_reading.h"
#include "formats/class_list.h"
#include "graph/ops/along.h"
#include "layers/layer.h"
#include "layers/packed_images.h"

namespace lockstep::inline layers {
namespace {

Transform transform_of(const Layer& layer) {
  return {layer.config().transform_param(),
          layer.training(),
          {.pixels_are_labels = layer.use_of(0) == TopUse::ClassLabels,
           .has_label = layer.top_count() > 1,
           .label_is_id = layer.top_count() > 1 && layer.use_of(1) != TopUse::Numbers}};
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
  const PackedImages packed =
      packed_images(pixels, batch.fields[kEditsField], transform.normalization(),
                    blends ? batch.fields.back() : Value());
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
  request.open = [&] { return open_dataset(config, transform_of(layer), options...); };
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

Values token_data_layer(Layer& layer) {
  const proto::TokenDataParameter& config = layer.config().token_data_param();
  if (config.source().empty()) fail("token_data_param needs a source.");
  const Values fields = layer
                            .read({.batch_size = config.batch_size(),
                                   .shuffle = config.shuffle(),
                                   .packs = true,
                                   .pass_examples = config.pass_examples(),
                                   .open = [&] { return open_dataset(config); }})
                            .fields;
  return {fields[kTokenIds], fields[kTokenLabels]};
}

Shape memory_sample(const proto::MemoryDataParameter& config) {
  return {config.channels(), config.height(), config.width()};
}

// As in Caffe, the arrays pass by any transform_param.
Values memory_data_layer(Layer& layer) {
  const proto::MemoryDataParameter& config = layer.config().memory_data_param();
  const Shape sample = memory_sample(config);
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

using proto::LayerParameter;

LayerTraits data_traits(DataTraits data) {
  return {.role = LayerRole::Data, .data = std::move(data)};
}

// The traits of a layer that reads images from files, and has its batch_size in these settings.
template <auto kSettings>
LayerTraits image_traits(const LayerParameter& layer) {
  return data_traits({.batch_size = (layer.*kSettings)().batch_size()});
}

LayerTraits database_traits(const LayerParameter& layer) {
  const auto classes = [](const LayerParameter& own) {
    return read_database_classes(own.data_param().source());
  };
  return data_traits({.batch_size = layer.data_param().batch_size(),
                      .storage = SampleStorage::Database,
                      .list_classes = classes});
}

LayerTraits image_data_traits(const LayerParameter& layer) {
  const auto classes = [](const LayerParameter& own) {
    const proto::ImageDataParameter& config = own.image_data_param();
    if (!config.class_names().empty())
      return ClassNames(config.class_names().begin(), config.class_names().end());
    if (kind_of_image_set(config.source()) != ImageSet::List)
      return find_class_folders(config.source());
    return find_listed_classes(config.source(), ListKind::Images,
                               list_options_of(config, LabelUse::Classes));
  };
  return data_traits({.batch_size = layer.image_data_param().batch_size(),
                      .storage = SampleStorage::ImageFiles,
                      .list_classes = classes});
}

LayerTraits video_data_traits(const LayerParameter& layer) {
  const auto classes = [](const LayerParameter& own) {
    const proto::VideoDataParameter& config = own.video_data_param();
    return find_listed_classes(config.source(), ListKind::Clips,
                               list_options_of(config, LabelUse::Classes));
  };
  return data_traits({.batch_size = layer.video_data_param().batch_size(),
                      .storage = SampleStorage::VideoFrames,
                      .list_classes = classes});
}

LayerTraits hdf5_data_traits(const LayerParameter& layer) {
  return data_traits({.batch_size = layer.hdf5_data_param().batch_size(), .has_labels = false});
}

LayerTraits token_data_traits(const LayerParameter& layer) {
  return data_traits({.batch_size = layer.token_data_param().batch_size(), .has_labels = false});
}

LayerTraits memory_data_traits(const LayerParameter& layer) {
  const proto::MemoryDataParameter& config = layer.memory_data_param();
  return data_traits({.batch_size = config.batch_size(),
                      .reads_files = false,
                      .fixed_sample = memory_sample(config)});
}

const Registration kSourceLayers{
    {"Data", data_layer, 0, {1, 2}, database_traits},
    {"ImageData", image_data_layer, 0, {1, 2}, image_data_traits},
    {"VideoData", video_data_layer, 0, {1, 2}, video_data_traits},
    {"SegData", seg_data_layer, 0, 2, image_traits<&LayerParameter::seg_data_param>},
    {"WindowData", window_data_layer, 0, 2, image_traits<&LayerParameter::window_data_param>},
    {"HDF5Data", hdf5_data_layer, 0, {1, Arity::kMany}, hdf5_data_traits},
    {"TokenData", token_data_layer, 0, 2, token_data_traits},
    {"MemoryData", memory_data_layer, 0, 2, memory_data_traits},
    {"HDF5Output", hdf5_output_layer, 2, 0, LayerTraits{.role = LayerRole::Sink}},
};

}  // namespace
}  // namespace lockstep::inline layers
