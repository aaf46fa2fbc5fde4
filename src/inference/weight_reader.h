// Reads the weights of an InferencePlan's layers, one layer at a time, and folds norms into them.
#pragma once

#include "compiler/inference_plan.h"
#include "net/weight_file.h"

namespace lockstep::inline inference {

class WeightReader {
 public:
  // Without a file, the net's layers must hold their blobs. `net` must outlive the reader.
  WeightReader(const NetInfo& net, const std::string& file);

  // The blobs of a layer of the original net. Throws Error if the file lacks one, unless a fixed
  // filler gives it.
  std::vector<Tensor> read(int layer);
  // The same, with the scales and shifts of the layers that it has absorbed.
  std::vector<Tensor> read(const DeployLayer& layer);

 private:
  std::vector<StoredBlob> stored_blobs(int layer);

  const NetInfo& net_;
  std::optional<WeightFile> file_;
  // By parameter: the layers that use it, and as which of their blobs.
  std::vector<std::vector<std::pair<int, std::size_t>>> users_;
};

}  // namespace lockstep::inline inference
