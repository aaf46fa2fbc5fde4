// Matrix products through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <memory>

#include "device/device.h"

namespace lockstep::cuda {

// The GPU must be selected while this is made, plans or is destroyed.
class MatrixProducts {
 public:
  explicit MatrixProducts(Device& device);

  std::unique_ptr<Routine> plan(const MatrixProduct& product);

 private:
  Device& device_;
  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
};

}  // namespace lockstep::cuda
