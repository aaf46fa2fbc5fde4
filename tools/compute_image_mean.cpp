// compute_image_mean: averages the images of a database.
#include <gflags/gflags.h>
#include <glog/logging.h>

#include <numeric>

#include "core/error.h"
#include "core/parallel.h"
#include "core/portable.h"
#include "data/datum.h"
#include "formats/database.h"
#include "io/file.h"
#include "program.h"

DEFINE_string(backend, "", "lmdb or leveldb; by default, whichever the folder holds");

namespace lockstep {
namespace {

constexpr const char* kUsage = R"(usage: compute_image_mean DATABASE [OUTPUT]

Logs each channel's mean, and writes the mean image to OUTPUT as a .binaryproto.)";

proto::Datum decoded_record(const Database& database, Index index) {
  std::string room;
  const proto::Datum datum = parse_datum(database.record(index, room));
  return datum.encoded() ? raw_datum(lazy_image_of(datum, Colors::Stored).whole()) : datum;
}

void add_image(const proto::Datum& datum, const Shape& shape, std::vector<double>& sums) {
  if (shape_of(datum) != shape) {
    fail("the image is {}, but the first one is {}. Convert them to one size, or use mean_value.",
         shape_of(datum), shape);
  }
  for (int i = 0; i < datum.float_data_size() && holds_floats(datum); ++i)
    sums[i] += datum.float_data(i);
  for (std::size_t i = 0; const unsigned char byte : datum.data()) sums[i++] += byte;
}

void compute_mean(const ProgramCall& call) {
  const std::vector<std::string>& words = call.arguments;
  if (words.empty() || words.size() > 2) fail("give the database, and the file to write.");
  if (!call.world.is_root()) return;
  const auto database = open_database(words[0], FLAGS_backend);
  if (words.size() > 1) prepare_to_write(words[1]);
  const auto place = [&](Index index) { return fmt::format("{}, record {}", words[0], index); };
  const Shape shape = at(place(0), [&] { return shape_of(decoded_record(*database, 0)); });

  const int threads = usable_cores();
  std::vector sums(threads, std::vector<double>(shape.count()));
  parallel_for(threads, threads, [&](Index thread) {
    const Part part(database->size(), thread, threads);
    for (Index i = part.first; i < part.end; ++i)
      at(place(i), [&] { add_image(decoded_record(*database, i), shape, sums[thread]); });
  });
  LOG(INFO) << "Processed " << database->size() << " files.";

  proto::BlobProto mean;
  mean.set_num(1);
  mean.set_channels(static_cast<int>(shape[0]));
  mean.set_height(static_cast<int>(shape[1]));
  mean.set_width(static_cast<int>(shape[2]));
  for (Index i = 0; i < shape.count(); ++i) {
    double total = 0;
    for (const std::vector<double>& part : sums) total += part[i];
    mean.add_data(static_cast<float>(total / static_cast<double>(database->size())));
  }
  if (words.size() > 1) write_file(words[1], mean.SerializeAsString());
  LOG(INFO) << "Number of channels: " << shape[0];
  for (Index channel = 0; channel < shape[0]; ++channel) {
    const auto plane = mean.data().begin() + channel * shape.count(1);
    LOG(INFO) << fmt::format("mean_value channel [{}]: {:g}", channel,
                             std::reduce(plane, plane + shape.count(1), 0.0) / shape.count(1));
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return lockstep::run_program(argc, argv, lockstep::kUsage, lockstep::compute_mean);
}
