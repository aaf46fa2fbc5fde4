// The layers that change a blob's shape, or the order of its elements.
#include <numeric>

#include "layers/compositions.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Shape with_axes_replaced(const Shape& shape, int first, int end, const Shape& middle) {
  return shape.slice(0, first).joined(middle).joined(shape.slice(end, shape.rank()));
}

Values flatten_layer(Layer& layer) {
  const proto::FlattenParameter& config = layer.config().flatten_param();
  const Shape& shape = layer.bottom(0).shape();
  const int first = shape.axis(config.axis());
  const int end = shape.axis(config.end_axis()) + 1;
  if (end <= first) fail("end_axis comes before axis.");
  return {
      reshape(layer.bottom(0), with_axes_replaced(shape, first, end, {shape.count(first, end)}))};
}

// A dim of 0 copies the bottom's, and one of -1 takes what is left.
Values reshape_layer(Layer& layer) {
  const proto::ReshapeParameter& config = layer.config().reshape_param();
  const Shape& shape = layer.bottom(0).shape();
  const Index first = config.axis() >= 0 ? config.axis() : Index{shape.rank()} + config.axis() + 1;
  const Index end = config.num_axes() == -1 ? shape.rank() : first + config.num_axes();
  if (first < 0 || end < first || end > shape.rank()) {
    fail("axis and num_axes name axes that the bottom of {} does not have.", shape);
  }
  const Shape replaced = shape.slice(static_cast<int>(first), static_cast<int>(end));
  std::vector<Index> extents(config.shape().dim().begin(), config.shape().dim().end());
  if (std::ranges::count(extents, -1) > 1) fail("only one dim can be -1.");
  const auto inferred = std::ranges::find(extents, -1);
  if (inferred != extents.end()) *inferred = 1;

  // The copied axes cancel, so that this also works for a rank without samples.
  std::vector<Index> given = extents;
  Shape uncopied = shape;
  for (int i = 0; i < std::ssize(extents); ++i) {
    if (extents[i] != 0) continue;
    extents[i] = shape[static_cast<int>(first) + i];
    if (i < replaced.rank()) uncopied = uncopied.with(static_cast<int>(first) + i, 1);
    given[i] = i < replaced.rank() ? 1 : std::max<Index>(extents[i], 1);
  }
  if (inferred != extents.end()) {
    *inferred =
        uncopied.count(static_cast<int>(first), static_cast<int>(end)) / Shape(given).count();
  }
  return {reshape(layer.bottom(0), with_axes_replaced(shape, static_cast<int>(first),
                                                      static_cast<int>(end), Shape(extents)))};
}

// The axes that are not named follow in their order.
Values permute_layer(Layer& layer) {
  const auto& named = layer.config().permute_param().order();
  std::vector<int> order(named.begin(), named.end());
  for (int axis = 0; axis < layer.bottom(0).shape().rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return {transpose(layer.bottom(0), order)};
}

// Deals the channels out, one from each group in turn, as ShuffleNet does.
Values shuffle_channel_layer(Layer& layer) {
  const Index groups = layer.config().shuffle_channel_param().group();
  const Shape& shape = layer.bottom(0).shape();
  if (shape.rank() < 2) fail("the bottom is {}, but needs a channel axis.", shape);
  if (groups == 0 || shape[1] % groups != 0)
    fail("group is {}, but must divide the bottom's {}.", groups, counted(shape[1], "channel"));
  const Shape grouped{shape[0], groups, shape[1] / groups, shape.count(2)};
  return {reshape(transpose(reshape(layer.bottom(0), grouped), {0, 2, 1, 3}), shape)};
}

Values tile_layer(Layer& layer) {
  const proto::TileParameter& config = layer.config().tile_param();
  if (config.tiles() < 1) fail("tile_param needs tiles of at least 1.");
  const Shape& shape = layer.bottom(0).shape();
  const int axis = shape.axis(config.axis());
  const Shape once{shape.count(0, axis), 1, shape.count(axis)};
  const Value tiled = broadcast(reshape(layer.bottom(0), once), once.with(1, config.tiles()));
  return {reshape(tiled, shape.with(axis, shape[axis] * config.tiles()))};
}

// Cuts the first bottom to the size of the second, from `axis` on.
Values crop_layer(Layer& layer) {
  const proto::CropParameter& config = layer.config().crop_param();
  Value x = layer.bottom(0);
  const Shape& wanted = layer.bottom(1).shape();
  const int first = x.shape().axis(config.axis());
  if (wanted.rank() != x.shape().rank())
    fail("the bottoms {} and {} differ in their axes.", x.shape(), wanted);
  const int offsets = config.offset_size();
  if (offsets > 1 && offsets != wanted.rank() - first)
    fail("give one offset, or one for each cropped axis.");
  for (int axis = first; axis < wanted.rank(); ++axis) {
    const Index offset = offsets == 0 ? 0 : config.offset(offsets == 1 ? 0 : axis - first);
    if (offset + wanted[axis] > x.shape()[axis]) {
      fail("{} at offset {} does not fit into {} on axis {}.", wanted, offset,
           layer.bottom(0).shape(), axis);
    }
    x = slice(x, axis, offset, wanted[axis]);
  }
  return {x};
}

const LayerTraits kRearranges{.copies = Copying::All};

const Registration kReshapingLayers{
    {"Flatten", flatten_layer, 1, 1, kRearranges},
    {"Reshape", reshape_layer, 1, 1, kRearranges},
    {"Permute", permute_layer, 1, 1, kRearranges},
    {"ShuffleChannel", shuffle_channel_layer, 1, 1, kRearranges},
    {"Tile", tile_layer, 1, 1, kRearranges},
    {"Crop", crop_layer, 2, 1,
     LayerTraits{.copies = Copying::Part, .reads_only_first_bottom = true}},
};

}  // namespace
}  // namespace lockstep::inline layers
