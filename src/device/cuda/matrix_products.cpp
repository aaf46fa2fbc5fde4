// cuBLASLt is at its best on column-major matrices, and sees a row-major one as its transpose. So
// it is given the operands in reverse: result' = right' * left'.
#include "device/cuda/matrix_products.h"

#include <cstdint>
#include <numeric>

#include "core/error.h"
#include "device/cuda/cuda_streams.h"

namespace lockstep::cuda {
namespace {

using Operation = Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using MatrixLayout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr std::uint64_t kWorkspaceLimit = 32 << 20;  // What NVIDIA recommends for Hopper.

void check_cublas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt could not {} ({}). Set CUBLASLT_LOG_LEVEL=1 to see why.", action,
       cublasLtGetStatusString(status));
}

Operation operation_of(const MatrixProduct& product) {
  const cublasComputeType_t arithmetic =
      product.precision == Precision::Tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  Operation operation;
  check_cublas(cublasLtMatmulDescCreate(Into(operation), arithmetic, CUDA_R_32F),
               "describe a product");
  const auto transpose = [&](cublasLtMatmulDescAttributes_t operand, bool transposed) {
    const std::int32_t value = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check_cublas(cublasLtMatmulDescSetAttribute(operation.get(), operand, &value, sizeof value),
                 "transpose a matrix");
  };
  transpose(CUBLASLT_MATMUL_DESC_TRANSA, product.right_transposed);
  transpose(CUBLASLT_MATMUL_DESC_TRANSB, product.left_transposed);
  return operation;
}

MatrixLayout layout_of(Index rows, Index columns, bool transposed, const MatrixProduct& product) {
  const Precision precision = product.precision;
  const cudaDataType_t type = precision == Precision::Bf16   ? CUDA_R_16BF
                              : precision == Precision::Fp16 ? CUDA_R_16F
                                                             : CUDA_R_32F;
  const Index inner = transposed ? rows : columns;
  const Index outer = transposed ? columns : rows;
  MatrixLayout layout;
  check_cublas(cublasLtMatrixLayoutCreate(Into(layout), type, inner, outer, inner),
               "describe a matrix");
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check_cublas(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value),
                 "describe a batch of matrices");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(product.batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, std::int64_t{rows * columns});
  return layout;
}

// Unless it is told otherwise, cuBLASLt assumes that matrices start at multiples of 256 bytes.
std::uint32_t alignment_of(const void* matrix) {
  return static_cast<std::uint32_t>(std::gcd(reinterpret_cast<std::uintptr_t>(matrix), 256U));
}

Preference preference_for(const MatrixProduct& product) {
  Preference preference;
  check_cublas(cublasLtMatmulPreferenceCreate(Into(preference)), "start a search");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(
        cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value),
        "narrow a search");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceLimit);
  // Or the parts of a split sum could be added in 16 bits.
  if (storage_of(product.precision) != DataType::Float32) {
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.right));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.left));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product.result));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.result));
  return preference;
}

class ProductRoutine final : public Routine {
 public:
  ProductRoutine(cublasLtHandle_t handle, const MatrixProduct& product)
      : handle_(handle),
        product_(product),
        operation_(operation_of(product)),
        left_(layout_of(product.rows, product.depth, product.left_transposed, product)),
        right_(layout_of(product.depth, product.columns, product.right_transposed, product)),
        result_(layout_of(product.rows, product.columns, false, product)) {
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle, operation_.get(), right_.get(), left_.get(), result_.get(), result_.get(),
        preference_for(product).get(), 1, &choice_, &found);
    check_cublas(
        status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status,
        fmt::format("plan the product of {0}x{1} and {1}x{2}", product.rows, product.depth,
                    product.columns)
            .c_str());
  }

  Index workspace_bytes() const override { return static_cast<Index>(choice_.workspaceSize); }

  void enqueue(Stream& stream, void* workspace) override {
    const float one = 1;
    const float zero = 0;
    check_cublas(cublasLtMatmul(handle_, operation_.get(), &one, product_.right, right_.get(),
                                product_.left, left_.get(), &zero, product_.result, result_.get(),
                                product_.result, result_.get(), &choice_.algo, workspace,
                                choice_.workspaceSize, select(stream)),
                 "multiply two matrices");
  }

 private:
  cublasLtHandle_t handle_;
  MatrixProduct product_;
  Operation operation_;
  MatrixLayout left_;
  MatrixLayout right_;
  MatrixLayout result_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

MatrixProducts::MatrixProducts() { check_cublas(cublasLtCreate(Into(handle_)), "start"); }

std::unique_ptr<Routine> MatrixProducts::plan(const MatrixProduct& product) {
  return std::make_unique<ProductRoutine>(handle_.get(), product);
}

}  // namespace lockstep::cuda
