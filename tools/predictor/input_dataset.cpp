#include "predictor/input_dataset.h"

#include "core/error.h"
#include "core/text.h"
#include "data/datasets/open_dataset.h"
#include "data/image_names.h"
#include "formats/caffe/prototxt.h"
#include "formats/database.h"
#include "io/file.h"
#include "predictor/array_axes.h"

namespace lockstep::predictor {
namespace {

namespace fs = std::filesystem;

// The flags replace the settings of the net's data layer.
ListOptions list_options(const InputOptions& options, const auto& layer_settings) {
  ListOptions list = list_options_of(layer_settings, LabelUse::Optional);
  ColumnChoice& columns = list.columns;
  columns.optional_names = {columns.path, columns.frames};
  columns.optional_names.insert(columns.labels.begin(), columns.labels.end());
  if (!options.columns.path.empty()) columns.path = options.columns.path;
  if (!options.columns.labels.empty()) columns.labels = options.columns.labels;
  if (!options.columns.frames.empty()) columns.frames = options.columns.frames;
  list.root = options.root_folder.value_or(list.root);
  list.is_root_inherited = !options.root_folder;
  return list;
}

std::unique_ptr<ImageFiles> find_image_files(const InputOptions& options, const InputLayer& input,
                                             int threads) {
  const fs::path path = options.path;
  const ImageSet kind = kind_of_image_set(path);
  const proto::ImageDataParameter& layer = input.config.image_data_param();
  require_fitting_options(kind, options.columns, {options.image_member.value_or("")});
  if (kind == ImageSet::Shards) {
    return open_image_shards(
        path, {options.image_member.value_or(layer.image_member()), Unpacking::Latest, threads});
  }
  if (std::error_code error; !fs::exists(path, error) && !error)
    fail("there is no input {}. {}", options.path, path_remedy(path));
  if (kind == ImageSet::Folder) {
    NameList names = find_images(path);
    if (names.size() == 0) {
      fail("{} has no {} files. If it has shards, give --input '{}'.", options.path,
           kImageFormatNames, (path / "*.tar").string());
    }
    return open_captioned_images(path, std::move(names), options.classes);
  }
  if (has_image_extension(options.path)) {
    NameList one;
    one.push_back(path.filename().native());
    return open_captioned_images(path.parent_path(), std::move(one));
  }
  return open_image_list(path, list_options(options, layer));
}

std::unique_ptr<EncodedDataset> open_images(const InputOptions& options, const InputLayer& input,
                                            int threads) {
  Preprocessor preprocessor = make_preprocessor(input, options.image, Pixels::ImageFiles);
  preprocessor.require_known_normalization();
  auto images =
      open_image_dataset(find_image_files(options, input, threads), std::move(preprocessor));
  images->require_well_formed();
  return images;
}

// Bytes are pixels, to which the net's transform_param applies. Other numbers are taken to be
// ready for the net, unless flags say what to do to them.
std::unique_ptr<EncodedDataset> open_array(const InputOptions& options, const InputLayer& input) {
  NpyReader array(options.path);
  if (array.shape().count() == 0)
    fail("{} is empty: its shape is {}.", options.path, array.shape());
  const Shape row = at(options.path, [&] { return row_shape(array.shape(), input); });
  const bool has_pixels = array.type().ends_with("u1") && row.rank() == 3;
  if (!options.image.are_given() && !(has_pixels && input.config.has_transform_param()))
    return open_array_dataset(std::move(array), row, std::nullopt);
  if (row.rank() != 3) {
    fail(
        "the rows of {} are {}, and not images of channels x height x width. Leave out the flags "
        "for images.",
        options.path, row);
  }
  ImageFlags flags = options.image;
  Preprocessor preprocessor = make_preprocessor(input, flags, Pixels::Other);
  if (const auto& config = preprocessor.transform().config();
      config.resize_shorter() == std::min(row[1], row[2]) ||
      (config.resize_height() == row[1] && config.resize_width() == row[2])) {
    flags.transform.set_resize_shorter(0);  // The rows have that size already.
    preprocessor = make_preprocessor(input, flags, Pixels::Other);
  }
  return open_array_dataset(std::move(array), row, std::move(preprocessor));
}

std::unique_ptr<EncodedDataset> open_texts(const InputOptions& options, const InputLayer& input) {
  if (!input.shape || input.shape->rank() != 2)
    fail("{} is taken to hold texts, which need an Input of samples x tokens.", options.path);
  if (options.image.are_given())
    fail("{} holds texts. Leave out the flags for images.", options.path);
  return open_token_dataset(options.path, options.path);
}

using ClipSettings = proto::VideoDataParameter;

// A deploy net takes one snippet, whose length shows in its channels.
ClipSettings clip_settings(const InputOptions& options, const InputLayer& input) {
  ClipSettings config = input.config.video_data_param();
  const bool has_layer = input.reads(SampleStorage::VideoFrames);
  const Index channels = input.shape && input.shape->rank() == 4 ? (*input.shape)[1] : 3;
  if (!has_layer) config.set_modality(channels % 3 == 0 ? ClipSettings::RGB : ClipSettings::FLOW);
  overlay(config, options.video);
  if (!has_layer) {
    const Index depth = config.modality() == ClipSettings::FLOW ? 2 : 3;
    if (channels % depth != 0) {
      fail("the net takes {}, but a frame of {} has {}. Check --modality.",
           counted(channels, "channel"), ClipSettings::Modality_Name(config.modality()), depth);
    }
    config.set_new_length(channels / depth);
  }
  config.set_source(options.path);
  if (options.image.size || options.image.transform.has_resize_shorter()) {
    config.clear_new_height();
    config.clear_new_width();
  }
  return config;
}

std::unique_ptr<EncodedDataset> open_clips(const InputOptions& options, const InputLayer& input) {
  const ClipSettings config = clip_settings(options, input);
  ImageFlags flags = options.image;
  if (!input.reads(SampleStorage::VideoFrames) && config.modality() == ClipSettings::FLOW)
    flags.transform.set_is_flow(true);
  Preprocessor preprocessor = make_preprocessor(input, flags, Pixels::Other);
  preprocessor.require_known_normalization();
  auto clips = open_video_dataset(config, list_options(options, config), std::move(preprocessor),
                                  options.segments);
  clips->require_well_formed();
  return clips;
}

}  // namespace

std::unique_ptr<EncodedDataset> open_input_dataset(const InputOptions& options,
                                                   const InputLayer& input, int threads) {
  const fs::path path = options.path;
  std::error_code unknown;
  const std::string extension = lower_case(path.extension());
  const bool asks_for_video = options.segments > 0 || options.video.ByteSizeLong() > 0;
  if (extension == ".npz") fail("{} is an archive. Write one array with numpy.save.", options.path);
  if (!asks_for_video) {
    if (extension == ".npy") return open_array(options, input);
    if (extension == ".jsonl") return open_texts(options, input);
    if (stored_backend(path))
      return open_record_dataset(path, "", make_preprocessor(input, options.image, Pixels::Other));
    if (!input.reads(SampleStorage::VideoFrames)) return open_images(options, input, threads);
  }
  if (is_directory(path, unknown))
    fail("{} is a folder. Clips need a list, with lines of \"folder frames label\".", options.path);
  return open_clips(options, input);
}

ClassMatch assign_trained_labels(ClassLabels& classes, const ClassNames& recorded,
                                 const ClassNames& listed) {
  if (classes.overlaps(recorded)) {
    classes.assign(classes.appended_to(recorded));
  } else if (classes.missing_from(listed).empty()) {
    classes.assign(listed);
  } else {
    return recorded.empty() ? ClassMatch::Unknown : ClassMatch::None;
  }
  return ClassMatch::Assigned;
}

}  // namespace lockstep::predictor
