// convert_mnist_data: turns a pair of IDX files, such as those of MNIST, into a database.
#include <gflags/gflags.h>
#include <glog/logging.h>

#include "core/error.h"
#include "formats/database_writer.h"
#include "formats/idx.h"
#include "program.h"
#include "proto/blob.pb.h"

DEFINE_string(backend, "lmdb", "the kind of database: lmdb or leveldb");

namespace lockstep {
namespace {

constexpr const char* kUsage = R"(usage: convert_mnist_data IMAGES LABELS DATABASE

IMAGES and LABELS are IDX files, gzipped or not. DATABASE is a folder that does not exist yet.)";

void convert(const ProgramCall& call) {
  if (call.arguments.size() != 3) fail("give the images, the labels and the database to make.");

  if (!call.world.is_root()) return;
  IdxReader images(call.arguments[0]);
  IdxReader labels(call.arguments[1]);
  if (images.shape().rank() != 3 || labels.shape() != Shape{images.shape()[0]}) {
    fail("{} is {} and {} is {}. Give N images first, and their N labels second.",
         call.arguments[0], images.shape(), call.arguments[1], labels.shape());
  }
  proto::Datum datum;
  datum.set_channels(1);
  datum.set_height(static_cast<int>(images.shape()[1]));
  datum.set_width(static_cast<int>(images.shape()[2]));
  DatabaseWriter database(call.arguments[2], FLAGS_backend);
  for (Index i = 0; i < images.shape()[0]; ++i) {
    datum.set_data(images.next());
    datum.set_label(static_cast<unsigned char>(labels.next()[0]));
    database.put(fmt::format("{:08}", i), datum.SerializeAsString());
  }
  database.finish();
  LOG(INFO) << fmt::format("Wrote {} to {}", counted(images.shape()[0], "image"),
                           call.arguments[2]);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return lockstep::run_program(argc, argv, lockstep::kUsage, lockstep::convert);
}
