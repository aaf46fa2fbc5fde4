// convert_imageset: turns a list of image files and labels into a database.
#include <gflags/gflags.h>
#include <glog/logging.h>

#include "core/error.h"
#include "core/parallel.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/datasets/image_files.h"
#include "data/datum.h"
#include "data/sample_stream.h"
#include "formats/database_writer.h"
#include "program.h"

DEFINE_bool(gray, false, "store grey images");
DEFINE_bool(shuffle, false, "store the images in a random order, which is the same each time");
DEFINE_string(backend, "lmdb", "the kind of database: lmdb or leveldb");
DEFINE_int32(resize_width, 0, "the width that images are resized to");
DEFINE_int32(resize_height, 0, "the height that images are resized to");
DEFINE_bool(check_size, false, "require all images to have one size");
DEFINE_bool(encoded, false, "store image files, and not pixels");
DEFINE_string(encode_type, "", "jpg, png, webp or bmp; implies --encoded");
DEFINE_bool(skip_unreadable, false, "leave out bad images with a warning, as Caffe does");
DEFINE_string(path_column, "", "a table's column of paths; by default the one that names files");
DEFINE_string(label_columns, "", "a table's column of classes; by default the other one");
DEFINE_string(image_member, "",
              "which of a sample's images to take from a shard, such as left.jpg");

namespace lockstep {
namespace {

constexpr const char* kUsage = R"(usage: convert_imageset [FLAGS] ROOT LIST DATABASE

A line of LIST is "path label", and ROOT goes in front of each path. LIST may also be a CSV or TSV
table, a folder of class folders, or tar shards. DATABASE is a folder that does not exist yet.)";

struct Record {
  std::string key;
  std::string value;
  Size size;
  std::string problem;  // If the image was skipped.
};

std::string format_named(const std::string& name) {
  const std::string extension = lower_case(name.substr(name.rfind('.') + 1));
  return extension == "jpeg" ? "jpg" : extension;
}

bool can_encode(const std::string& format) {
  return format == "jpg" || format == "png" || format == "webp" || format == "bmp";
}

void require_class(const Label& label) {
  if (!class_of(label))
    fail("a database holds one whole number for each image. Train on the list with ImageData.");
}

Record convert_image(ImageFile file, Index number, Size new_size) {
  const EncodedImage stored(file.bytes, Colors::Stored);
  const Colors colors = FLAGS_gray ? Colors::Gray : Colors::Bgr;
  const Image image = resized(lazy_encoded_image(file.bytes, colors, ""), new_size).whole();
  proto::Datum datum;
  if (FLAGS_encoded || !FLAGS_encode_type.empty()) {
    const std::string format =
        format_named(FLAGS_encode_type.empty() ? file.name : FLAGS_encode_type);
    const bool is_unchanged = new_size.area() == 0 && format == format_named(file.name) &&
                              stored.channels() <= image.channels;
    // PNG loses nothing, and so stands in for the formats that cannot be written.
    datum.set_data(is_unchanged ? file.bytes
                                : encode_image(image, can_encode(format) ? format : "png"));
    datum.set_encoded(true);
  } else {
    datum = raw_datum(image);
  }
  if (!file.label) fail("it has no label.");
  datum.set_label(std::get<int>(*file.label));
  constexpr std::size_t kLongestKey = 511;  // LMDB's limit.
  return {fmt::format("{:08}_{}", number, file.name).substr(0, kLongestKey),
          datum.SerializeAsString(), image.size};
}

Record make_record(const ImageFiles& files, Index index, Index number, Size new_size) {
  try {
    ImageFile file = files.read(index);
    return at(files.path(index), [&] { return convert_image(std::move(file), number, new_size); });
  } catch (const Error& error) {
    const std::string problem = fmt::format("{}: {}", files.place(index), error.what());
    if (!FLAGS_skip_unreadable) fail("{} --skip_unreadable leaves such images out.", problem);
    return {.problem = problem};
  }
}

void convert_images(const ProgramCall& call) {
  if (call.arguments.size() != 3) fail("give the root folder, the list and the database to make.");
  if (!FLAGS_encode_type.empty() && !can_encode(format_named(FLAGS_encode_type)))
    fail("--encode_type is jpg, png, webp or bmp, not \"{}\".", FLAGS_encode_type);
  const Size new_size =
      optional_size(FLAGS_resize_height, FLAGS_resize_width, "--resize_height and --resize_width");
  if (!call.world.is_root()) return;

  const int threads = usable_cores();
  const auto files = open_image_files(
      call.arguments[1],
      {call.arguments[0], {FLAGS_path_column, comma_list(FLAGS_label_columns)}, LabelUse::Classes},
      {FLAGS_image_member, FLAGS_shuffle ? Unpacking::All : Unpacking::Latest, threads});
  files->require_well_formed(require_class);
  LOG(INFO) << "A total of " << files->size() << " images.";
  const SampleOrder order{files->size(), FLAGS_shuffle ? std::optional(RandomKey()) : std::nullopt};
  DatabaseWriter database(call.arguments[2], FLAGS_backend);
  if (const ClassLabels* classes = files->class_labels())
    database.put_class_names(classes->names());

  ProgressLine progress(ProgressLine::Output::Log,
                        [](const Progress& now) { return counting_progress_text(now, "files"); });
  progress.update(0, files->size());
  std::optional<Size> first_size;
  Index written = 0;
  const auto write = [&](const Record& record, Index number) {
    LOG_IF(WARNING, !record.problem.empty()) << "Skipping " << record.problem;
    if (!record.problem.empty()) return;
    if (!first_size) first_size = record.size;
    if (FLAGS_check_size && record.size != *first_size) {
      fail("{}: the image is {}x{}, but the first is {}x{}. Resize them, or drop --check_size.",
           files->place(order.sample_at(number)), record.size.height, record.size.width,
           first_size->height, first_size->width);
    }
    database.put(record.key, record.value);
    ++written;
  };
  std::vector<Record> records;
  for (Index first = 0; first < files->size(); first += std::ssize(records)) {
    records.assign(std::min(Index{16} * threads, files->size() - first), {});
    parallel_for(std::ssize(records), threads, [&](Index i) {
      records[i] = make_record(*files, order.sample_at(first + i), first + i, new_size);
    });
    for (Index i = 0; i < std::ssize(records); ++i) write(records[i], first + i);
    progress.update(first + std::ssize(records), files->size());
  }
  if (written == 0) fail("no image could be read. Check ROOT.");
  database.finish();
  LOG(INFO) << fmt::format("Processed {} files, and skipped {}.", written, files->size() - written);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return lockstep::run_program(argc, argv, lockstep::kUsage, lockstep::convert_images);
}
