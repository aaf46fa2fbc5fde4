// The update rule, and the state that it keeps for each weight.
#pragma once

#include <vector>

#include "formats/blob.h"
#include "kernels/update.h"
#include "net/net.h"
#include "solver/config.h"

namespace lockstep {

// Throws Error for an unknown rule, or settings that do not suit it.
UpdateSettings update_settings(const SolverConfig& config);

class Optimizer {
 public:
  // Becomes the net's update.
  Optimizer(const UpdateSettings& settings, Net& net, Executor& executor);

  // As in a .solverstate: a blob for each parameter, learned or not.
  std::vector<Tensor> history() const;
  // Throws Error unless the blobs are those of this net.
  void set_history(const std::vector<StoredBlob>& blobs);

 private:
  Parameters& parameters_;
  Buffer history_;
};

}  // namespace lockstep
