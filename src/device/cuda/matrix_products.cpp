// cuBLASLt is at its best on column-major matrices, and sees a row-major one as its transpose. So
// it is given the operands in reverse: result' = right' * left'.
#include "device/cuda/matrix_products.h"

#include <cstdint>

#include "core/error.h"
#include "device/cuda/cuda_streams.h"
#include "device/cuda/library_bias.h"
#include "device/cuda/product_padding.h"
#include "device/cuda/product_parts.h"
#include "device/epilogue.h"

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

template <class Value>
void set(const Operation& operation, cublasLtMatmulDescAttributes_t attribute, Value value) {
  check_cublas(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(Value)),
               "describe a product");
}

// The bias runs along the rows of cuBLASLt's result, which are our columns.
std::uint32_t code_of(const Epilogue& epilogue) {
  if (epilogue.bias == nullptr)
    return epilogue.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  return epilogue.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
}

Operation operation_of(const MatrixProduct& product) {
  const cublasComputeType_t arithmetic =
      product.precision == Precision::Tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  Operation operation;
  check_cublas(cublasLtMatmulDescCreate(OutPointer(operation), arithmetic, CUDA_R_32F),
               "describe a product");
  const auto turn = [](bool transposed) -> std::int32_t {
    return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, turn(product.right_transposed));
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, turn(product.left_transposed));
  set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, code_of(product.epilogue));
  // The search looks only at its alignment, which a 16-bit copy has too.
  set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.epilogue.bias);
  return operation;
}

MatrixLayout layout_of(const StoredMatrix& matrix, Index batch) {
  const cudaDataType_t type = matrix.type == DataType::BFloat16  ? CUDA_R_16BF
                              : matrix.type == DataType::Float16 ? CUDA_R_16F
                                                                 : CUDA_R_32F;
  MatrixLayout layout;
  check_cublas(cublasLtMatrixLayoutCreate(OutPointer(layout), type, matrix.columns, matrix.rows,
                                          matrix.columns),
               "describe a matrix");
  const auto describe = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check_cublas(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value),
                 "describe a batch of matrices");
  };
  describe(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
  describe(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, std::int64_t{matrix.count()});
  return layout;
}

// cuBLASLt's C, which it reads only if there is an addend or the product accumulates.
void* addend_of(const MatrixProduct& product) {
  return product.epilogue.addend.is_given() ? product.epilogue.addend.address : product.result;
}

Preference preference_for(const MatrixProduct& product) {
  Preference preference;
  check_cublas(cublasLtMatmulPreferenceCreate(OutPointer(preference)), "start a search");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(
        cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value),
        "narrow a search");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceLimit);
  // Otherwise the parts of a split sum could be added in 16 bits.
  if (storage_of(product.precision) != DataType::Float32) {
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  // Unless it is told otherwise, cuBLASLt assumes that matrices start at multiples of 256 bytes.
  const auto align = [&](auto attribute, const void* first, Index elements) {
    prefer(attribute, alignment_of(first, elements, product));
  };
  const Index results = product.rows * product.columns;
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product.right, product.depth * product.columns);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product.left, product.rows * product.depth);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend_of(product), results);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product.result, results);
  return preference;
}

// One call of cuBLASLt, with the epilogue.
class ProductCall {
 public:
  ProductCall(cublasLtHandle_t handle, const MatrixProduct& product)
      : handle_(handle),
        operation_(operation_of(product)),
        left_(layout_of(matrices_of(product)[0], product.batch)),
        right_(layout_of(matrices_of(product)[1], product.batch)),
        result_(layout_of(matrices_of(product)[2], product.batch)) {}

  cublasStatus_t choose_algorithm(const MatrixProduct& product) {
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_, operation_.get(), right_.get(), left_.get(), result_.get(), result_.get(),
        preference_for(product).get(), 1, &choice_, &found);
    return status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status;
  }

  Index workspace_bytes() const { return static_cast<Index>(choice_.workspaceSize); }

  // The product's arrays are at least as aligned as those that were planned for. `bias` has the
  // result's type.
  void enqueue(Stream& stream, const MatrixProduct& product, const void* bias, void* workspace) {
    const float one = 1;
    const float of_addend = product.epilogue.addend.is_given() || product.accumulates ? 1 : 0;
    if (bias != nullptr) set(operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    check_cublas(cublasLtMatmul(handle_, operation_.get(), &one, product.right, right_.get(),
                                product.left, left_.get(), &of_addend, addend_of(product),
                                result_.get(), product.result, result_.get(), &choice_.algo,
                                workspace, choice_.workspaceSize, select(stream)),
                 "multiply two matrices");
  }

 private:
  cublasLtHandle_t handle_;
  Operation operation_;
  MatrixLayout left_;
  MatrixLayout right_;
  MatrixLayout result_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

// A product, with any copies that pad its arrays. The workspace has those copies, then the bias,
// and then cuBLASLt's own part.
class ProductRoutine final : public Routine {
 public:
  ProductRoutine(Device& device, const MatrixProduct& product)
      : device_(device),
        given_(product),
        product_(padded(product).value_or(product)),
        bias_(device, product.epilogue.bias, product.columns, product.precision) {
    for (std::size_t i = 0; i < 3; ++i) {
      const Copy copy{matrices_of(given_)[i], matrices_of(product_)[i], copies_bytes_};
      if (copy.padded.count() == copy.given.count()) continue;
      copies_.push_back(copy);
      copies_bytes_ +=
          round_up(product.batch * copy.padded.count() * size_of(copy.padded.type), kAlignment);
      product_.*copy.padded.address = nullptr;  // As aligned as its place in the workspace will be.
    }
  }

  // An epilogue's arrays are not padded.
  bool can_take_epilogue() const {
    return product_.rows == given_.rows && product_.columns == given_.columns;
  }

  cublasStatus_t plan(cublasLtHandle_t handle) {
    for (const MatrixProduct& part : parts_of(product_)) {
      const cublasStatus_t status = calls_.emplace_back(handle, part).choose_algorithm(part);
      if (status != CUBLAS_STATUS_SUCCESS) return status;
      calls_bytes_ = std::max(calls_bytes_, calls_.back().workspace_bytes());
    }
    return CUBLAS_STATUS_SUCCESS;
  }

  Index workspace_bytes() const override {
    return copies_bytes_ + bias_.workspace_bytes() + calls_bytes_;
  }

  void enqueue(Stream& stream, void* workspace) override {
    auto* const start = static_cast<std::byte*>(workspace);
    for (const Copy& copy : copies_) {
      product_.*copy.padded.address = start + copy.offset;
      if (!copy.is_of_result() || product_.accumulates)
        pad_or_crop(stream, in(given_, copy.given), in(product_, copy.padded));
    }
    void* const rest = start + copies_bytes_;
    const void* const bias = bias_.enqueue(stream, rest);
    const std::vector<MatrixProduct> parts = parts_of(product_);
    for (std::size_t i = 0; i < parts.size(); ++i)
      calls_[i].enqueue(stream, parts[i], bias, bias_.rest_of(rest));
    for (const Copy& copy : copies_) {
      if (copy.is_of_result())
        pad_or_crop(stream, in(product_, copy.padded), in(given_, copy.given));
    }
  }

 private:
  struct Copy {
    bool is_of_result() const { return given.address == &MatrixProduct::result; }

    StoredMatrix given;
    StoredMatrix padded;
    Index offset;  // In the workspace.
  };

  static Matrices in(const MatrixProduct& product, const StoredMatrix& matrix) {
    return {{product.*matrix.address, matrix.type}, matrix.rows, matrix.columns};
  }

  void pad_or_crop(Stream& stream, Matrices source, Matrices destination) const {
    const PadOrCrop kernel{{}, source, destination};
    device_.plan(KernelCall{kernel, kernel.domain(given_.batch)})->enqueue(stream, nullptr);
  }

  Device& device_;
  MatrixProduct given_;
  MatrixProduct product_;  // What cuBLASLt computes.
  LibraryBias bias_;
  std::vector<Copy> copies_;
  Index copies_bytes_ = 0;
  std::vector<ProductCall> calls_;
  Index calls_bytes_ = 0;
};

}  // namespace

MatrixProducts::MatrixProducts(Device& device) : device_(device) {
  check_cublas(cublasLtCreate(OutPointer(handle_)), "start");
}

std::unique_ptr<Routine> MatrixProducts::plan(const MatrixProduct& product) {
  if (can_fuse_epilogue(product)) {
    auto fused = std::make_unique<ProductRoutine>(device_, product);
    if (fused->can_take_epilogue() && fused->plan(handle_.get()) == CUBLAS_STATUS_SUCCESS)
      return fused;
  }
  MatrixProduct bare = product;
  bare.epilogue = {};
  auto routine = std::make_unique<ProductRoutine>(device_, bare);
  check_cublas(routine->plan(handle_.get()),
               fmt::format("plan the product of {0}x{1} and {1}x{2}", product.rows, product.depth,
                           product.columns)
                   .c_str());
  return with_epilogue(device_, std::move(routine), product);
}

}  // namespace lockstep::cuda
