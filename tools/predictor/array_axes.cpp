#include "predictor/array_axes.h"

#include "core/error.h"
#include "core/shape.h"

namespace lockstep::predictor {
namespace {

constexpr Index kMostColors = 4;

// True for 224x224x3, but not for a map of features such as 512x3x3.
bool looks_channels_last(const Shape& sample) {
  return sample[-1] <= kMostColors && std::min(sample[0], sample[-2]) > kMostColors;
}

// Whether the row's axes seem to be in another order. Both shapes have the same rank, but differ.
bool has_other_axes(const Shape& row, const Shape& wanted) {
  if (row.count() == wanted.count()) return true;
  if (row.rank() < 2 || row[0] == wanted[0]) return false;
  if (row.rank() == 2) return row[1] != wanted[1] && (row[0] == wanted[1] || row[1] == wanted[0]);
  // A long first axis may be time, whose length may differ.
  if (wanted[0] > kMostColors && row.with(0, wanted[0]) == wanted) return false;
  return !(looks_channels_last(wanted) && row[-1] == wanted[-1]);
}

// The shape of a data layer's images. Extents that its settings leave open come from `row`.
Shape image_shape(const InputLayer& input, const Shape& row) {
  if (const std::optional<Shape>& fixed = input.traits.data.fixed_sample) return *fixed;
  const proto::LayerParameter& layer = input.config;
  const proto::ImageDataParameter& config = layer.image_data_param();
  const proto::TransformationParameter& transform = layer.transform_param();
  const bool reads_files = input.reads(SampleStorage::ImageFiles);
  // A database may hold signals, as channels x length x 1.
  const bool has_colors_last = looks_channels_last(row) && (row[2] > 1 || reads_files);
  Shape shape = has_colors_last ? Shape{row[2], row[0], row[1]} : row;
  const bool is_gray = transform.force_gray() || !(config.is_color() || transform.force_color());
  if (reads_files) shape = shape.with(0, is_gray ? 1 : 3);
  if (transform.crop_size() > 0) return {shape[0], transform.crop_size(), transform.crop_size()};
  if (config.new_height() > 0) return {shape[0], config.new_height(), config.new_width()};
  return shape;
}

Shape fitted_row(const Shape& row, const Shape& wanted) {
  if (squeezed(row) == squeezed(wanted)) return wanted;
  if (!has_other_axes(row, wanted)) return row;
  fail(
      "it has samples of {}, whose axes do not fit the net's {}. Reorder them, as "
      "array.transpose(0, 3, 1, 2).copy() does for images whose channels come last, or give the "
      "net an Input layer of their shape.",
      row, wanted);
}

}  // namespace

Shape row_shape(const Shape& array, const InputLayer& input) {
  Shape row = array.slice(1, array.rank());
  if (input.shape) {
    const Shape wanted = input.shape->slice(1, input.shape->rank());
    if (row.rank() == wanted.rank() || squeezed(row) == squeezed(wanted))
      return fitted_row(row, wanted);
    fail("it is {}, but the net's input is {}. The first axis of both counts the samples.", array,
         *input.shape);
  }
  if (!input.traits.data.has_labels) return row;  // Its tops are arrays of any axes, not images.
  // Grey images are often stored without an axis for their channel.
  if (row.rank() == 2) row = Shape{1}.joined(row);
  if (row.rank() != 3) return row;
  return fitted_row(row, image_shape(input, row));
}

}  // namespace lockstep::predictor
