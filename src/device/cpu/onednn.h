// Convolutions and matrix products through oneDNN, 2.6 or 3.x.
#pragma once

#include <memory>

#include "core/library.h"
#include "device/problems.h"
#include "device/stream.h"

namespace lockstep::cpu {

Library onednn_library();
// Whether oneDNN finds instructions that multiply BF16 numbers.
bool onednn_has_bf16();

class OneDnn {
 public:
  struct Context;

  explicit OneDnn(int threads);

  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem, const ConvolutionArrays& arrays);
  // Divides the product among `threads`, which are at most those of the constructor.
  std::unique_ptr<Routine> plan(const MatrixProduct& product, int threads);

 private:
  std::shared_ptr<Context> context_;
};

}  // namespace lockstep::cpu
