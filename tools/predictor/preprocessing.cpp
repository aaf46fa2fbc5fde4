#include "predictor/preprocessing.h"

#include <utility>

#include "core/error.h"
#include "formats/caffe/prototxt.h"

namespace lockstep::predictor {
namespace {

using TransformSettings = proto::TransformationParameter;

// Fills in whichever of --mean and --std is left out. If the net has a std_value, it has both a
// mean and a deviation of its own, and keeps the one that is left out. Otherwise the mean is 0, and
// the deviation 1 for pixels from 0 to 1.
void complete_mean_and_std(TransformSettings& flags, const TransformSettings& net) {
  const auto in_order_of_flags = [&](google::protobuf::RepeatedField<float> values) {
    const bool swaps = flags.rgb() != net.rgb() && values.size() % 3 == 0;
    for (int i = 0; swaps && i < values.size(); i += 3) values.SwapElements(i, i + 2);
    return values;
  };
  if (net.std_value().empty()) {
    if (flags.mean_value().empty()) flags.add_mean_value(0);
    if (flags.std_value().empty()) flags.add_std_value(255);
    return;
  }
  if (flags.mean_value().empty()) *flags.mutable_mean_value() = in_order_of_flags(net.mean_value());
  if (!flags.std_value().empty()) return;
  *flags.mutable_std_value() = in_order_of_flags(net.std_value());
  flags.set_scale(net.scale());
}

TransformSettings transform_settings(const InputLayer& input, const ImageFlags& options) {
  TransformSettings config;
  if (!input.traits.data.fixed_sample) config = input.config.transform_param();
  if (config.has_random_resized_crop() && !resizes_whole_image(config))
    config.set_resize_shorter(config.crop_size());
  config.clear_random_resized_crop();
  config.clear_multi_scale();
  config.clear_mirror();

  TransformSettings flags = options.transform;
  if (options.has_unit_pixels) complete_mean_and_std(flags, config);
  if (flags.has_mean_file() || flags.mean_value_size() > 0) {
    config.clear_mean_file();
    config.clear_mean_value();
  }
  if (options.size || flags.has_resize_shorter()) {
    config.clear_resize_shorter();
    config.clear_resize_height();
    config.clear_resize_width();
    config.clear_original_image();
  }
  if (flags.has_force_gray()) config.clear_force_color();
  overlay(config, flags);
  if (config.original_image() && options.crops > 1)
    fail("the net's original_image chooses one crop. For more, give --resize too.");
  return config;
}

Colors colors_of(const InputLayer& input, const TransformSettings& config) {
  const proto::LayerParameter& layer = input.config;
  if (config.force_gray()) return Colors::Gray;
  if (config.force_color() || layer.data_param().force_encoded_color()) return Colors::Bgr;
  if (input.shape && input.shape->rank() > 1)
    return (*input.shape)[1] == 1 ? Colors::Gray : Colors::Bgr;
  if (const std::optional<Shape>& fixed = input.traits.data.fixed_sample; fixed && (*fixed)[0] == 1)
    return Colors::Gray;
  if (input.reads(SampleStorage::Database)) return Colors::Stored;
  return layer.image_data_param().is_color() ? Colors::Bgr : Colors::Gray;
}

Size new_size_of(const InputLayer& input) {
  const auto size_in = [](const auto& config) {
    return optional_size(config.new_height(), config.new_width(), "new_height and new_width");
  };
  return input.reads(SampleStorage::VideoFrames) ? size_in(input.config.video_data_param())
                                                 : size_in(input.config.image_data_param());
}

Size declared_size(const InputLayer& input) {
  if (const std::optional<Shape>& shape = input.shape; shape && shape->rank() == 4)
    return {(*shape)[2], (*shape)[3]};
  const std::optional<Shape>& fixed = input.traits.data.fixed_sample;
  return fixed ? Size{(*fixed)[1], (*fixed)[2]} : Size();
}

bool tells_normalization(const TransformSettings& config) {
  return config.has_scale() || config.has_mean_file() || config.mean_value_size() > 0 ||
         config.std_value_size() > 0;
}

}  // namespace

Size usual_image_size(const InputLayer& input) {
  const Index crop = input.config.transform_param().crop_size();
  return crop > 0 ? Size{crop, crop} : declared_size(input);
}

Preprocessor make_preprocessor(const InputLayer& input, const ImageFlags& flags, Pixels pixels) {
  const proto::LayerParameter& layer = input.config;
  const TransformSettings config = transform_settings(input, flags);
  Transform transform(config, false, {.has_label = false});
  InferenceOptions options{.resize = flags.size,
                           .crop = config.has_crop_size()
                                       ? Size{config.crop_size(), config.crop_size()}
                                       : declared_size(input),
                           .crops = flags.crops,
                           .lacks_normalization = layer.input_param().unknown_preprocessing() &&
                                                  !tells_normalization(config),
                           .needs_one_channel = flags.transform.force_gray()};
  if (options.crops > 1 && options.crop.area() == 0) fail("--crops needs a --crop_size.");

  Size new_size = flags.size || flags.transform.has_resize_shorter() ? Size() : new_size_of(input);
  // An Input layer stores no images, so its new_height and new_width mean what --resize HxW does.
  if (input.traits.role == LayerRole::Input && new_size.area() > 0)
    options.resize = std::exchange(new_size, {});
  const auto is_resized = [&] { return options.resize || resizes(config) || new_size.area() > 0; };
  // A mean image has the size that the training images had.
  if (!is_resized()) new_size = transform.normalization().mean_size();
  // Several crops of an image that has the crop's size would all be the same.
  const bool wants_crop = config.has_crop_size() || options.crops > 1;
  if (!is_resized() && !wants_crop && options.crop.area() > 0) options.resize = options.crop;

  Colors colors = colors_of(input, config);
  if (pixels == Pixels::ImageFiles) {
    if (colors == Colors::Stored) colors = Colors::Bgr;
    const bool training_size_is_unknown = input.reads(SampleStorage::Database) || options.crops > 1;
    options.refuses_large_images = training_size_is_unknown && options.crop.area() > 0 &&
                                   !is_resized() && !flags.transform.has_crop_size();
  }
  return {std::move(transform), colors, new_size, options};
}

}  // namespace lockstep::predictor
