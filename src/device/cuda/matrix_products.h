// Matrix products through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <memory>

#include "device/problems.h"
#include "device/stream.h"

namespace lockstep::cuda {

// The GPU must be selected to make one, to plan and to destroy one.
class MatrixProducts {
 public:
  MatrixProducts();

  std::unique_ptr<Routine> plan(const MatrixProduct& product);

 private:
  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
};

}  // namespace lockstep::cuda
