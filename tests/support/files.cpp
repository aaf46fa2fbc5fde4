#include "support/files.h"

#include <cstring>
#include <random>

#include "core/error.h"
#include "formats/caffe/blob.h"
#include "formats/database_writer.h"
#include "io/file.h"

namespace lockstep::test {
namespace {

fs::path new_folder() {
  std::string pattern = fs::temp_directory_path() / "lockstep-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot make {}.", pattern);
  return pattern;
}

}  // namespace

fs::path data_folder() { return fs::read_symlink("/proc/self/exe").parent_path() / "data"; }

fs::path source_folder() {
  const char* folder = std::getenv("LOCKSTEP_SOURCE");
  return folder != nullptr ? folder : "";
}

boost::test_tools::assertion_result has_source(boost::unit_test::test_unit_id test) {
  if (!source_folder().empty()) return true;
  fmt::print("SKIPPED: {}, since LOCKSTEP_SOURCE is not set\n",
             boost::unit_test::framework::get(test, boost::unit_test::TUT_ANY).full_name());
  return false;
}

std::vector<std::string> entries_of(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(data_folder() / folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string read_text(const fs::path& path) {
  return read_file(path, "test file", kLargestMessage);
}

Tensor read_npy(const fs::path& path) {
  const std::string bytes = read_text(path);
  std::istringstream header(bytes.substr(bytes.find('(') + 1));
  std::vector<Index> extents;
  for (Index extent = 0; header >> extent; header.ignore()) extents.push_back(extent);
  Tensor tensor{Shape(extents)};
  const std::size_t size = tensor.values.size() * sizeof(float);
  std::memcpy(tensor.values.data(), bytes.data() + bytes.size() - size, size);
  return tensor;
}

std::vector<StoredLayer> read_caffemodel(const std::string& path) {
  std::vector<StoredLayer> layers = open_caffemodel(path);
  for (StoredLayer& layer : layers) {
    for (StoredBlob& blob : layer.blobs) {
      if (blob.in_file) blob.tensor = StoredTensor{blob.tensor.shape, blob.in_file}.read_whole();
    }
  }
  return layers;
}

proto::SolverState read_solverstate(const std::string& path) {
  const SolverStateFile file = open_solverstate(path);
  const auto whole = [](const StoredBlob& blob) {
    return to_proto(StoredTensor{blob.tensor.shape, blob.source()}.read_whole());
  };
  proto::SolverState state = file.header;
  for (const StoredBlob& blob : file.history) *state.add_history() = whole(blob);
  for (const StoredBlob& blob : file.average) *state.add_average() = whole(blob);
  return state;
}

Scratch::Scratch() : path_(new_folder()), inside_(path_) {}

void write_images(const fs::path& folder, int count, const Shape& shape, int classes) {
  std::mt19937 random(count);
  DatabaseWriter database(folder);
  proto::Datum datum;
  datum.set_channels(static_cast<int>(shape[0]));
  datum.set_height(static_cast<int>(shape[1]));
  datum.set_width(static_cast<int>(shape[2]));
  for (int i = 0; i < count; ++i) {
    datum.set_label(i % classes);
    std::string pixels(shape.count(), '\0');
    for (char& pixel : pixels)
      pixel = static_cast<char>(random() % 128 + 127 * datum.label() / classes);
    datum.set_data(pixels);
    database.put(fmt::format("{:08}", i), datum.SerializeAsString());
  }
  database.finish();
}

}  // namespace lockstep::test
