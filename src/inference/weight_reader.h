// Finds the weights of an InferencePlan's layers in their files, and folds norms into them.
#pragma once

#include <list>

#include "compiler/inference_plan.h"
#include "net/weight_file.h"

namespace lockstep::inline inference {

class WeightReader {
 public:
  // A later file wins. Without any, the net's layers must hold their blobs. `net` must outlive the
  // reader.
  WeightReader(const NetInfo& net, const std::vector<std::string>& files);
  // The file's name may be empty.
  WeightReader(const NetInfo& net, const std::string& file)
      : WeightReader(net, std::vector(file.empty() ? 0 : 1, file)) {}

  // The blobs of a layer of the original net, which can be read while the reader lives. Throws
  // Error if the files lack one, unless a fixed filler gives it.
  std::vector<StoredTensor> open(int layer);
  // The same, with the scales and shifts of the layers that it has absorbed.
  std::vector<StoredTensor> open(const DeployLayer& layer);

  // Throws Error if a file after the first has weights that no layer takes, as an adapter has for a
  // net without LoRA.
  void require_use_of_later_files();
  // A checksum of the first values of each blob. It tells models apart without reading them whole.
  std::uint32_t fingerprint();

 private:
  std::optional<StoredTensor> find(int layer, std::size_t blob);
  StoredTensor open(int layer, std::size_t blob);

  const NetInfo& net_;
  std::list<WeightFile> files_;  // The latest comes first.
  // By parameter: the layers that use it, and as which of their blobs.
  std::vector<std::vector<std::pair<int, std::size_t>>> users_;
};

}  // namespace lockstep::inline inference
