// Convolutions and matrix products through oneDNN, 2.6 or 3.x.
#pragma once

#include <functional>
#include <memory>

#include "core/library.h"
#include "device/cpu/row_copy.h"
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

  // Calls `work(part)` in parallel, for at most as many parts as there are threads.
  void run_parts(Index parts, const std::function<void(int)>& work) const;

 private:
  std::shared_ptr<Context> context_;
};

// A product of FP32 matrices, which may lie within larger ones.
struct ProductTile {
  Index rows;
  Index columns;
  Index depth;
  MatrixView left;
  bool left_transposed;
  MatrixView right;
  bool right_transposed;
  MatrixView result;
  bool accumulates;
};

// Runs on the calling thread, which must be within OneDnn::run_parts.
void multiply_tile(const ProductTile& tile);

}  // namespace lockstep::cpu
