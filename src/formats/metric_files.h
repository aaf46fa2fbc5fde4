// A run's curves, as a TensorBoard event file and as JSON lines.
#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/caffe/snapshot_files.h"

namespace lockstep::inline formats {

using Metrics = std::vector<std::pair<std::string, double>>;

struct CurveStart {
  RunId run;
  std::optional<RunId> parent_run;  // The run that wrote the snapshot which this run starts from.
  int iteration;
};

class MetricFiles {
 public:
  // Continues the run's own curves, or a copy of its parent run's curves up to the starting
  // iteration. Another run's curves are moved to the subfolder `earlier`.
  MetricFiles(const std::filesystem::path& folder, const std::string& host,
              const CurveStart& start);

  RunId run() const { return run_; }

  // A full disk gives a warning, and does not end the run.
  void write(int step, const Metrics& metrics);

 private:
  std::string folder_;
  RunId run_;
  std::ofstream events_;
  std::ofstream lines_;
  bool has_failed_ = false;
};

}  // namespace lockstep::inline formats
