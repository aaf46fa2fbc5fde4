// Where tests find their data, and make their own.
#pragma once

#include <boost/test/unit_test.hpp>
#include <filesystem>
#include <string>
#include <vector>

#include "formats/caffe/snapshot_files.h"

namespace lockstep::test {

namespace fs = std::filesystem;

fs::path data_folder();
// The checkout, which LOCKSTEP_SOURCE names. Without it, the tests that need it say that they skip.
fs::path source_folder();
boost::test_tools::assertion_result has_source(boost::unit_test::test_unit_id test);

// The names in a folder of data_folder(), sorted.
std::vector<std::string> entries_of(const fs::path& folder);

std::string read_text(const fs::path& path);
Tensor read_npy(const fs::path& path);
// These read all values into memory.
std::vector<StoredLayer> read_caffemodel(const std::string& path);
proto::SolverState read_solverstate(const std::string& path);

class WorkingDirectory {
 public:
  explicit WorkingDirectory(const fs::path& folder) { fs::current_path(folder); }
  WorkingDirectory(const WorkingDirectory&) = delete;
  WorkingDirectory& operator=(const WorkingDirectory&) = delete;
  ~WorkingDirectory() { fs::current_path(before_); }

 private:
  fs::path before_ = fs::current_path();
};

// An empty folder, which is the working directory for as long as it exists.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { fs::remove_all(path_); }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  WorkingDirectory inside_;
};

// An LMDB of noise whose brightness depends on the label. Record i has the label i % classes.
void write_images(const fs::path& folder, int count, const Shape& shape, int classes);

}  // namespace lockstep::test
