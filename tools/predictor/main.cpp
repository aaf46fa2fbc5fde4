// predictor: runs a net over many inputs, on one rank or under mpirun, and writes .npy files.
#include <gflags/gflags.h>

#include <charconv>
#include <cmath>

#include "core/error.h"
#include "formats/class_list.h"
#include "predictor/predict.h"
#include "program.h"

DEFINE_string(model, "", "the prototxt of a deploy net or a training net");
DEFINE_string(weights, "", "a .caffemodel, .safetensors, .index.json or Hugging Face folder");
DEFINE_string(input, "",
              "a folder, an image, a list or CSV, 'shards-{00..99}.tar', a database, a .npy or a "
              ".jsonl of tokens");
DEFINE_string(root_folder, "", "what goes in front of a list's paths; by default the net's");
DEFINE_string(path_column, "", "a table's column of paths; by default the one that names files");
DEFINE_string(label_columns, "", "a table's columns of labels, such as x,y; by default the rest");
DEFINE_string(frames_column, "", "a table's column with each clip's number of frames");
DEFINE_string(image_member, "",
              "which of a sample's images to take from a shard, such as left.jpg");
DEFINE_string(output, "", "the folder to write, to finish, or to bring up to date");
DEFINE_string(blobs, "", "what to write, such as prob,pool5=img_emb; by default the net's outputs");
DEFINE_bool(normalize, false, "write unit vectors");
DEFINE_bool(half, false, "write float16");
DEFINE_int32(top_k, 0, "list so many best classes in the metadata; 5 by default with --labels");
DEFINE_string(labels, "", "a file with a class's name on each line");
DEFINE_int32(part_size, 0, "inputs in a part; by default 256 to 16384, by their number");
DEFINE_bool(masks, false, "write a segmentation net's masks as PNG files, at each image's size");
DEFINE_int32(window, 0, "with --masks, the side of the sliding windows; by default the net's size");
DEFINE_bool(retry_failures, false, "not needed: every rerun tries the failed inputs again");

DEFINE_int32(batch_size, 0, "samples in a batch; by default up to 8 on the CPU and 256 on a GPU");
DEFINE_string(precision, "", "FP32, TF32, BF16 or FP16; by default TF32 on a GPU, and else FP32");
DEFINE_string(gpu, "", "the GPUs of the ranks, such as 0,1, or all");
DEFINE_bool(cpu, false, "run on the CPU, even if there is a GPU");
DEFINE_bool(pipeline, false, "give each rank a stage of the net, and not a share of the inputs");
DEFINE_string(cuts, "", "the layers that start the second and later stages, such as res3a,res4a");
DEFINE_int32(tensor_parallel, 1, "ranks that share each layer's weights, and run the same inputs");
DEFINE_double(collective_timeout, lockstep::Job::kDefaultTimeout,
              "seconds without progress on any rank that end the job");

DEFINE_string(resize, "", "the shorter side, such as 256, or the height and width, as in 224x224");
DEFINE_string(interpolation, "", "bilinear (the default) or bicubic");
DEFINE_bool(antialias, true, "resize as Pillow does; --antialias=false, as OpenCV does");
DEFINE_int32(crop_size, 0, "the side of the centre crop, or 0 for none; by default the net's");
DEFINE_bool(round_crop, false, "round the centre as torchvision does, and not down");
DEFINE_int32(crops, 1, "1, 5 (the corners and the centre) or 10 (mirrored too), to average over");
DEFINE_bool(rgb, false, "give the net red first, and not blue");
DEFINE_bool(gray, false, "give the net one channel");
DEFINE_string(mean, "", "for pixels from 0 to 1, as in torchvision: .485,.456,.406; implies --rgb");
DEFINE_string(std, "", "for pixels from 0 to 1, as in torchvision: .229,.224,.225; implies --rgb");
DEFINE_string(mean_value, "", "for pixels from 0 to 255, as in Caffe: 104,117,123");
DEFINE_string(std_value, "", "for pixels from 0 to 255: 58.4,57.1,57.4");
DEFINE_string(mean_file, "", "a mean image, as a .binaryproto");
DEFINE_double(scale, 1, "multiplies the pixels after the mean is subtracted");

DEFINE_int32(segments, 0, "the input lists clips: average over so many snippets of each");
DEFINE_string(modality, "", "RGB or FLOW; by default the net's");
DEFINE_string(name_pattern, "", "the names of a clip's frames, such as img_%05d.jpg");

namespace lockstep::predictor {
namespace {

constexpr const char* kUsage =
    R"(usage: [mpirun -np N] predictor --model F --weights F --input PATH --output DIR [FLAGS]

Writes DIR/BLOB/BLOB_K.npy and DIR/metadata/metadata_K.jsonl for each part K of the inputs, and
DIR/failures.jsonl. The same command again computes only the inputs that are new or have changed.
Images are prepared as the net's transform_param says. Flags replace its fields, and the defaults
below hold where it has none.)";

constexpr int kLongestSide = 1 << 14;

std::optional<int> count_flag(const char* name, int value, int least, int most) {
  if (!flag_is_given(name)) return std::nullopt;
  if (value < least || value > most)
    fail("--{} must be from {} to {}, but is {}.", name, least, most, value);
  return value;
}

// The position of the value among the choices, ignoring case.
int choice_flag(const char* name, const std::string& value, const std::string& choices) {
  const std::vector<std::string> all = comma_list(lower_case(choices));
  const auto found = std::ranges::find(all, lower_case(value));
  if (found == all.end()) fail("--{} is one of {}, and not \"{}\".", name, choices, value);
  return static_cast<int>(found - all.begin());
}

// Parses a flag's numbers. With `has_unit_pixels`, they are scaled from pixels of 0 to 1 to 0 to
// 255.
void add_numbers(google::protobuf::RepeatedField<float>& field, const char* name,
                 const std::string& text, bool has_unit_pixels) {
  for (const std::string& word : comma_list(text)) {
    double value = NAN;
    const char* const end = word.data() + word.size();
    if (std::from_chars(word.data(), end, value).ptr != end ||
        !std::isfinite(static_cast<float>(value)))
      fail("--{} takes numbers with commas between them, but is \"{}\".", name, text);
    if (has_unit_pixels && value > 1)
      fail("--{0} is for pixels from 0 to 1. For those from 0 to 255, use --{0}_value.", name);
    field.Add(static_cast<float>(has_unit_pixels ? 255 * value : value));
  }
}

void read_normalization(ImageFlags& flags) {
  proto::TransformationParameter& config = flags.transform;
  flags.has_unit_pixels = !FLAGS_mean.empty() || !FLAGS_std.empty();
  if (flags.has_unit_pixels) {
    if (!(FLAGS_mean_value + FLAGS_std_value + FLAGS_mean_file).empty() || flag_is_given("scale"))
      fail("give --mean and --std, or --mean_value, --std_value, --mean_file and --scale.");
    add_numbers(*config.mutable_mean_value(), "mean", FLAGS_mean, true);
    add_numbers(*config.mutable_std_value(), "std", FLAGS_std, true);
    config.set_scale(1);
    config.set_rgb(true);
  }
  add_numbers(*config.mutable_mean_value(), "mean_value", FLAGS_mean_value, false);
  add_numbers(*config.mutable_std_value(), "std_value", FLAGS_std_value, false);
  if (!FLAGS_mean_file.empty()) config.set_mean_file(FLAGS_mean_file);
  if (!std::isfinite(static_cast<float>(FLAGS_scale))) fail("--scale must be a finite number.");
  if (flag_is_given("scale")) config.set_scale(static_cast<float>(FLAGS_scale));
  if (flag_is_given("rgb")) config.set_rgb(FLAGS_rgb);
  if (FLAGS_gray) config.set_force_gray(true);
}

ImageFlags image_flags() {
  ImageFlags options{.crops = FLAGS_crops};
  choice_flag("crops", std::to_string(FLAGS_crops), "1, 5, 10");
  proto::TransformationParameter& config = options.transform;
  if (!FLAGS_resize.empty()) {
    const std::size_t cross = lower_case(FLAGS_resize).find('x');
    const int height = to_integer(FLAGS_resize.substr(0, cross)).value_or(0);
    const int width = to_integer(FLAGS_resize.substr(cross + 1)).value_or(0);
    if (std::min(height, width) < 1 || std::max(height, width) > kLongestSide)
      fail("--resize takes a size such as 256 or 224x224, but is \"{}\".", FLAGS_resize);
    if (cross == std::string::npos) {
      config.set_resize_shorter(height);
    } else {
      options.size = {height, width};
    }
  }
  if (!FLAGS_interpolation.empty()) {
    const int choice = choice_flag("interpolation", FLAGS_interpolation, "bilinear, bicubic");
    config.set_interpolation(choice == 0 ? config.BILINEAR : config.BICUBIC);
  }
  if (flag_is_given("antialias")) config.set_antialias(FLAGS_antialias);
  if (count_flag("crop_size", FLAGS_crop_size, 0, kLongestSide))
    config.set_crop_size(FLAGS_crop_size);
  if (flag_is_given("round_crop")) config.set_round_crop(FLAGS_round_crop);
  read_normalization(options);
  return options;
}

InputOptions input_options() {
  InputOptions options{.path = FLAGS_input, .image = image_flags()};
  if (flag_is_given("root_folder")) options.root_folder = FLAGS_root_folder;
  options.columns = {FLAGS_path_column, comma_list(FLAGS_label_columns), FLAGS_frames_column};
  if (flag_is_given("image_member")) options.image_member = FLAGS_image_member;
  options.segments = count_flag("segments", FLAGS_segments, 1, 1000).value_or(0);
  if (!FLAGS_modality.empty()) {
    const int choice = choice_flag("modality", FLAGS_modality, "RGB, FLOW");
    options.video.set_modality(choice == 0 ? options.video.RGB : options.video.FLOW);
  }
  if (!FLAGS_name_pattern.empty()) options.video.set_name_pattern(FLAGS_name_pattern);
  return options;
}

JobOptions job_options() {
  constexpr int kMost = std::numeric_limits<int>::max();
  if (FLAGS_model.empty() || FLAGS_input.empty() || FLAGS_output.empty())
    fail("give --model, --weights, --input and --output. --help shows the usage.");
  if (!FLAGS_cuts.empty() && !FLAGS_pipeline) fail("--cuts needs --pipeline.");
  if (FLAGS_pipeline && FLAGS_tensor_parallel > 1)
    fail("give --pipeline or --tensor_parallel, not both.");
  if (flag_is_given("window") && !FLAGS_masks) fail("--window needs --masks.");
  for (const char* flag :
       {"crop_size", "crops", "segments", "batch_size", "pipeline", "tensor_parallel"}) {
    if (FLAGS_masks && flag_is_given(flag))
      fail("--masks takes each image whole and by itself. Leave out --{}.", flag);
  }
  const ClassNames classes = FLAGS_labels.empty() ? ClassNames() : read_class_names(FLAGS_labels);
  JobOptions options{
      .model = FLAGS_model,
      .weights = FLAGS_weights,
      .input = input_options(),
      .output = FLAGS_output,
      .blobs = comma_list(FLAGS_blobs),
      .rows = {FLAGS_normalize, FLAGS_half, count_flag("top_k", FLAGS_top_k, 0, kMost), classes,
               FLAGS_labels},
      .masks = FLAGS_masks,
      .window = count_flag("window", FLAGS_window, 1, kLongestSide),
      .batch_size = count_flag("batch_size", FLAGS_batch_size, 1, 1 << 20),
      .part_size = count_flag("part_size", FLAGS_part_size, 1, kMost),
      .device = device_from_flags(FLAGS_cpu, FLAGS_gpu),
      .pipeline = FLAGS_pipeline,
      .cuts = comma_list(FLAGS_cuts),
      .tensor_parallel =
          count_flag("tensor_parallel", FLAGS_tensor_parallel, 1, kMost).value_or(1)};
  if (!FLAGS_precision.empty()) {
    constexpr std::array kPrecisions{Precision::Fp32, Precision::Tf32, Precision::Bf16,
                                     Precision::Fp16};
    options.precision =
        kPrecisions[choice_flag("precision", FLAGS_precision, "FP32, TF32, BF16, FP16")];
  }
  return options;
}

void run_job(const ProgramCall& call) {
  if (!call.arguments.empty()) {
    fail("\"{}\" belongs to no flag. Put a pattern, or a value with spaces, in quotes.",
         call.arguments[0]);
  }
  if (!(FLAGS_collective_timeout > 0)) fail("--collective_timeout must be above 0.");
  call.job.set_timeout(FLAGS_collective_timeout);
  predict(call.world, job_options());
}

}  // namespace
}  // namespace lockstep::predictor

int main(int argc, char** argv) {
  return lockstep::run_program(argc, argv, lockstep::predictor::kUsage,
                               lockstep::predictor::run_job);
}
