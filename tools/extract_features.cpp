// extract_features: runs a net over its data, and writes some of its blobs to databases.
#include <glog/logging.h>

#include <list>

#include "compiler/rewrites.h"
#include "distributed/context.h"
#include "formats/database_writer.h"
#include "net/class_names.h"
#include "net/net_runner.h"
#include "net/weight_checks.h"
#include "program.h"
#include "solver/log_lines.h"

namespace lockstep {
namespace {

constexpr const char* kUsage =
    R"(usage: extract_features WEIGHTS NET BLOB,BLOB DATABASE,DATABASE BATCHES lmdb|leveldb [CPU|GPU] [DEVICE]

Each sample of a blob becomes a Datum of floats. The databases must not exist yet.
The net runs in its TEST phase, and by default on the CPU.)";

int whole_number(const std::string& text, const char* what) {
  const int number = to_integer(text).value_or(-1);
  if (number < 0) fail("{} must be a whole number, but is \"{}\".", what, text);
  return number;
}

DeviceRequest device_of(const std::vector<std::string>& words) {
  if (words.size() > 7 && words[6] == "CPU")
    fail("DEVICE chooses a GPU. Leave it out, or say GPU.");
  if (words.size() < 7 || words[6] == "CPU") return {.mode = DeviceRequest::Mode::Cpu};
  if (words[6] != "GPU") fail("the device is CPU or GPU, not \"{}\".", words[6]);
  return {DeviceRequest::Mode::Gpu,
          {words.size() > 7 ? whole_number(words[7], "DEVICE") : 0},
          "the command"};
}

void append_samples(DatabaseWriter& database, const Tensor& blob, Index& written) {
  const Shape& shape = blob.shape;
  const auto extent = [&](int axis) {
    return static_cast<int>(axis < shape.rank() ? shape[axis] : 1);
  };
  proto::Datum datum;
  datum.set_channels(extent(1));
  datum.set_height(extent(2));
  datum.set_width(static_cast<int>(shape.count(3)));
  for (auto sample = blob.values.begin(); sample != blob.values.end(); sample += shape.count(1)) {
    datum.mutable_float_data()->Assign(sample, sample + shape.count(1));
    database.put(fmt::format("{:010}", written++), datum.SerializeAsString());
  }
}

void extract(const ProgramCall& call) {
  const std::vector<std::string>& words = call.arguments;
  if (words.size() < 6 || words.size() > 8) fail("give six to eight arguments. --help shows them.");
  if (call.world.size() > 1) fail("extract_features runs on one rank. Start it without mpirun.");
  const std::vector<std::string> blobs = comma_list(words[2]);
  const std::vector<std::string> folders = comma_list(words[3]);
  if (blobs.empty() || blobs.size() != folders.size())
    fail("give blobs, and one database for each.");
  const int batches = whole_number(words[4], "BATCHES");
  const DeviceRequest device = device_of(words);

  const NetDescription whole = read_net(words[1]);
  const Context context(call.world, device);
  Net net(select_layers(whole, proto::TEST), context);
  NetRunner runner(net, {.extracts_features = true});
  net.initialize();
  assume_training_classes(net, whole);
  log_loaded_layers(words[0], load_weights(words[0], {&net}));
  require_weights(net);
  std::vector<int> tops;
  for (const std::string& name : blobs) tops.push_back(net.info().tops_named(name).back());
  const ProgramKey key{.kept = {tops.begin(), tops.end()}};

  std::list<DatabaseWriter> databases;
  for (const std::string& folder : folders) databases.emplace_back(folder, words[5]);
  std::vector<Index> written(blobs.size());
  for (int batch = 0; batch < batches; ++batch) {
    const PassResult result = runner.run(key);
    for (std::size_t i = 0; DatabaseWriter & database : databases) {
      append_samples(database, result.program->top(tops[i]).download(net.executor()), written[i]);
      ++i;
    }
  }
  for (DatabaseWriter& database : databases) database.finish();
  runner.loader().report_skipped();
  for (std::size_t i = 0; i < blobs.size(); ++i) {
    LOG(INFO) << fmt::format("Extracted features of {} query images for feature blob {}",
                             written[i], blobs[i]);
  }
  LOG(INFO) << "Successfully extracted the features!";
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return lockstep::run_program(argc, argv, lockstep::kUsage, lockstep::extract);
}
