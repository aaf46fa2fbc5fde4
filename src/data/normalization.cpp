#include "data/normalization.h"

#include "core/error.h"
#include "formats/caffe/blob.h"

namespace lockstep::inline data {
namespace {

// A list that is shorter than the channels repeats.
Tensor repeated_line(const google::protobuf::RepeatedField<float>& values, float otherwise,
                     Index columns) {
  Tensor line(Shape{1, columns}, otherwise);
  for (Index i = 0; i < columns && !values.empty(); ++i)
    line.values[i] = values[static_cast<int>(i % values.size())];
  return line;
}

}  // namespace

PixelNormalization::PixelNormalization(const proto::TransformationParameter& config, bool training)
    : config_(config), pad_(training ? config.pad() : 0) {
  if (!std::ranges::all_of(config.std_value(), [](float value) { return value > 0; }))
    fail("each std_value must be above 0.");
  if (!config.has_mean_file()) return;
  if (config.mean_value_size() > 0) fail("use mean_file or mean_value, not both.");
  const Tensor mean = read_blob_file(config.mean_file());
  const Shape shape =
      mean.shape.rank() == 4 && mean.shape[0] == 1 ? mean.shape.slice(1, 4) : mean.shape;
  if (shape.rank() != 3) fail("{} holds {}, and not one image.", config.mean_file(), shape);
  channels_ = shape[0];
  size_ = {shape[1], shape[2]};
  const Size padded{size_.height + 2 * pad_, size_.width + 2 * pad_};
  if (padded.area() * channels_ > kMostPixels) fail("the mean image is too large.");

  table_ = Tensor(Shape{2 * padded.height, padded.width * channels_});
  const bool swaps = config.rgb() && channels_ % 3 == 0;
  for (Index i = 0; i < shape.count(); ++i) {
    const Index stored = i / size_.area();
    const Index channel = swaps ? stored + 2 - 2 * (stored % 3) : stored;
    const Index row = i / size_.width % size_.height + pad_;
    const Index column = i % size_.width + pad_;
    const Index mirrored = (padded.height + row + 1) * padded.width - 1 - column;
    table_.values[(row * padded.width + column) * channels_ + channel] = mean.values[i];
    table_.values[mirrored * channels_ + channel] = mean.values[i];
  }
}

void PixelNormalization::require_size(Size image, Index channels) const {
  if (channels_ == 0 || (image == size_ && channels == channels_)) return;
  fail("the mean in {} is {}, but the image is {}. Compute it again, or use mean_value.",
       config_.mean_file(), Shape{channels_, size_.height, size_.width},
       Shape{channels, image.height, image.width});
}

Index PixelNormalization::mean_start(const Crop& crop, Index channels) const {
  for (const auto& [count, what] : {std::pair{config_.mean_value_size(), "mean values"},
                                    {config_.std_value_size(), "values of std_value"}}) {
    if (count == 0 || channels % count == 0) continue;
    fail("there are {} {} for an image of {}. Give one, or one for each channel.", count, what,
         counted(channels, "channel"));
  }
  if (channels_ == 0) return 0;
  const Size padded{size_.height + 2 * pad_, size_.width + 2 * pad_};
  const ImageRegion used{crop.mean_top, crop.mean_left, crop.output};
  if (channels != channels_ || std::min(used.top, used.left) < 0 || used.bottom() > padded.height ||
      used.right() > padded.width)
    require_size(crop.output, channels);
  if (!crop.mirrored || !crop.mirrors_mean) return (used.top * padded.width + used.left) * channels;
  return ((padded.height + used.top + 1) * padded.width - used.right()) * channels;
}

Tensor PixelNormalization::means(Index channels, Index width) const {
  return channels_ > 0 ? table_ : repeated_line(config_.mean_value(), 0, width * channels);
}

Tensor PixelNormalization::scales(Index channels, Index width) const {
  Tensor line = repeated_line(config_.std_value(), 1, width * channels);
  for (float& value : line.values) value = config_.scale() / value;
  return line;
}

template <class Pixel>
std::vector<float> PixelNormalization::apply(const BasicImage<Pixel>& image) const {
  if (channels_ > 0) return {};
  const std::vector<float> mean = means(image.channels, 1).values;
  const std::vector<float> scale = scales(image.channels, 1).values;
  std::vector<float> values(image.values.begin(), image.values.end());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = (values[i] - mean[i % mean.size()]) * scale[i % scale.size()];
  return values;
}

template std::vector<float> PixelNormalization::apply(const Image&) const;
template std::vector<float> PixelNormalization::apply(const BasicImage<float>&) const;

}  // namespace lockstep::inline data
