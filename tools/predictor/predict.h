// A batch job: runs a net over many inputs on any number of ranks, and writes a folder of arrays.
#pragma once

#include "distributed/context.h"
#include "predictor/input_dataset.h"
#include "predictor/rows.h"

namespace lockstep::predictor {

struct JobOptions {
  std::string model;
  std::string weights;
  InputOptions input;
  std::string output;
  std::vector<std::string> blobs;  // Each is a name, or "name=folder".
  RowOptions rows;
  ClassNames trained_classes;  // In place of those that the weights record.
  bool scores_classes = true;  // If not, labels give no accuracy.
  bool masks = false;
  std::optional<Index> window;  // The side of a mask's windows.
  std::optional<Index> batch_size;
  std::optional<Index> part_size;

  DeviceRequest device;
  std::optional<Precision> precision;
  bool pipeline = false;  // The ranks share the net, in place of the inputs.
  std::vector<std::string> cuts;
  int tensor_parallel = 1;  // So many ranks share each layer, and run the same inputs.
};

// All ranks call this together.
void predict(ProcessGroup& world, const JobOptions& options);

}  // namespace lockstep::predictor
