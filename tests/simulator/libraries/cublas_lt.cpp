// cuBLASLt. The real library holds the descriptors, and the products are computed from what it
// reads back out of them.
#include <cublasLt.h>

#include <cmath>
#include <numeric>

#include "simulator/libraries/products.h"
#include "simulator/streams.h"

namespace lockstep::simulator {
namespace {

struct CublasHandle : Object {
  static constexpr const char* kNoun = "cuBLASLt handle";
};

template <class Value, class Descriptor, class Attribute>
Value read_attribute(const char* getter, Descriptor descriptor, Attribute attribute) {
  using Getter = cublasStatus_t (*)(Descriptor, Attribute, void*, size_t, size_t*);
  static const auto kGet = reinterpret_cast<Getter>(
      real_symbol(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR), getter));
  Value value{};
  size_t bytes = 0;
  require(kGet(descriptor, attribute, &value, sizeof value, &bytes) == CUBLAS_STATUS_SUCCESS,
          "{} refuses the attribute {}", getter, static_cast<int>(attribute));
  return value;
}

template <class Value>
Value attribute_of(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute) {
  return read_attribute<Value>("cublasLtMatmulDescGetAttribute", operation, attribute);
}

template <class Value>
Value attribute_of(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  return read_attribute<Value>("cublasLtMatrixLayoutGetAttribute", layout, attribute);
}

template <class Value>
Value attribute_of(cublasLtMatmulPreference_t preference, int attribute) {
  return read_attribute<Value>("cublasLtMatmulPreferenceGetAttribute", preference,
                               static_cast<cublasLtMatmulPreferenceAttributes_t>(attribute));
}

DataType type_of(cudaDataType_t type) {
  if (type == CUDA_R_16BF) return DataType::BFloat16;
  if (type == CUDA_R_16F) return DataType::Float16;
  require(type == CUDA_R_32F, "matrices of the type {} are not simulated", static_cast<int>(type));
  return DataType::Float32;
}

// Batch x rows x columns, as the product takes it.
DeviceArray matrices_at(const void* address, cublasLtMatrixLayout_t layout, bool is_transposed) {
  const auto size = [&](auto attribute) { return attribute_of<Index>(layout, attribute); };
  require(attribute_of<int>(layout, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL,
          "only column-major matrices are simulated");
  DeviceArray array{
      address_of(address),
      type_of(attribute_of<cudaDataType_t>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE)),
      {attribute_of<int>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
       size(CUBLASLT_MATRIX_LAYOUT_ROWS), size(CUBLASLT_MATRIX_LAYOUT_COLS)},
      {size(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET), 1, size(CUBLASLT_MATRIX_LAYOUT_LD)}};
  require(product_of(array.extents) > 0, "a matrix is empty");
  require(array.extents[0] <= 65535, "some of cuBLASLt's kernels take no batch past 65,535");
  require(array.strides[2] >= array.extents[1], "a leading dimension is less than the rows");
  if (is_transposed) {
    std::swap(array.extents[1], array.extents[2]);
    std::swap(array.strides[1], array.strides[2]);
  }
  return array;
}

void require_simulated(cublasLtMatmulDesc_t operation) {
  for (const auto& [attribute, usual] :
       {std::pair<cublasLtMatmulDescAttributes_t, int>{CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_32F},
        {CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_HOST},
        {CUBLASLT_MATMUL_DESC_TRANSC, CUBLAS_OP_N},
        {CUBLASLT_MATMUL_DESC_FILL_MODE, CUBLAS_FILL_MODE_FULL},
        {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, -1}}) {
    require(attribute_of<int>(operation, attribute) == usual,
            "this value of the attribute {} is not simulated", static_cast<int>(attribute));
  }
  // Pointers and sizes.
  for (const auto attribute :
       {CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
        CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
        CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
        CUBLASLT_MATMUL_DESC_AMAX_D_POINTER}) {
    require(attribute_of<Index>(operation, attribute) == 0, "the attribute {} is not simulated",
            static_cast<int>(attribute));
  }
}

// d = epilogue(alpha * a * b + beta * c).
struct Matmul {
  Matmul(cublasLtMatmulDesc_t operation, std::array<const void*, 4> addresses,
         std::array<cublasLtMatrixLayout_t, 4> layouts) {
    require_simulated(operation);
    const auto setting = [&](auto attribute) { return attribute_of<int>(operation, attribute); };
    a = matrices_at(addresses[0], layouts[0], setting(CUBLASLT_MATMUL_DESC_TRANSA) != CUBLAS_OP_N);
    b = matrices_at(addresses[1], layouts[1], setting(CUBLASLT_MATMUL_DESC_TRANSB) != CUBLAS_OP_N);
    c = matrices_at(addresses[2], layouts[2], false);
    d = matrices_at(addresses[3], layouts[3], false);
    shape = {d.extents[0], d.extents[1], d.extents[2], a.extents[2]};
    require(a.extents == Sizes{shape.batch, shape.rows, shape.depth} &&
                b.extents == Sizes{shape.batch, shape.depth, shape.columns} &&
                c.extents == d.extents,
            "the matrices' sizes do not fit together");
    require(
        a.type == b.type && c.type == d.type && (a.type == d.type || d.type == DataType::Float32),
        "the matrices' types do not fit together");

    const int arithmetic = setting(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
    in_tf32 = arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32;
    require(arithmetic == CUBLAS_COMPUTE_32F || (in_tf32 && a.type == DataType::Float32),
            "the compute type {} is not simulated", arithmetic);
    epilogue = setting(CUBLASLT_MATMUL_DESC_EPILOGUE);
    require(epilogue == CUBLASLT_EPILOGUE_DEFAULT || (epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS) == 0,
            "the epilogue {} is not simulated", epilogue);
    if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0)
      bias = {attribute_of<Address>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER),
              d.type,
              {shape.rows},
              {1}};
  }

  Index bytes() const { return a.bytes() + b.bytes() + (beta != 0 ? c.bytes() : 0) + d.bytes(); }

  void run(MemoryAccess& memory) const {
    Values left = a.load(memory);
    Values right = b.load(memory);
    if (in_tf32) {
      round_to_tf32(left);
      round_to_tf32(right);
    }
    Values result = multiply(left, right, shape);
    const Values addend = beta != 0 ? c.load(memory) : Values(result.size());
    const Values offsets = bias ? bias->load(memory) : Values(shape.rows);
    for (Index i = 0; i < std::ssize(result); ++i) {
      result[i] = alpha * result[i] + beta * addend[i] + offsets[i / shape.columns % shape.rows];
      // NVIDIA does not promise to keep a NaN.
      if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) result[i] = std::fmax(result[i], 0.0F);
    }
    d.store(result, memory);
  }

  DeviceArray a, b, c, d;
  std::optional<DeviceArray> bias;
  ProductShape shape{};
  float alpha = 1;
  float beta = 0;
  bool in_tf32 = false;
  int epilogue = 0;
};

// What the heuristics leave in a cublasLtMatmulAlgo_t.
struct Algorithm {
  std::array<Index, 4> alignments;  // That the search was promised, of a, b, c and d.
  Index workspace_bytes;
  Index bias_alignment;
  Index epilogue;
  Index unused;
};

void require_fit(const Matmul& product, const Algorithm& algorithm) {
  const std::array arrays{&product.a, &product.b, &product.c, &product.d};
  for (int i = 0; i < 4; ++i) {
    const DeviceArray& array = *arrays[i];
    require(algorithm.alignments[i] > 0, "the algorithm does not come from the heuristics");
    require_aligned(array.address, algorithm.alignments[i], "a matrix");
    if (product.shape.batch > 1) {
      require_aligned(array.address + array.strides[0] * size_of(array.type),
                      algorithm.alignments[i], "the second matrix of a batch");
    }
  }
  require(product.epilogue == algorithm.epilogue, "the algorithm is for another epilogue");
  if (product.bias) require_aligned(product.bias->address, algorithm.bias_alignment, "the bias");
  require(!product.d.overlaps(product.a) && !product.d.overlaps(product.b) &&
              (product.c.address == product.d.address || !product.d.overlaps(product.c)),
          "the result overlaps an operand");
}

cublasStatus_t cublas_call(std::string_view name, const auto& body) {
  return api_call(name, CUBLAS_STATUS_NOT_SUPPORTED, body);
}

}  // namespace
}  // namespace lockstep::simulator

using namespace lockstep::simulator;
using lockstep::DataType;
using lockstep::Index;

// NOLINTBEGIN(readability-identifier-naming)
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return cublas_call(__func__, [&](Machine& machine) {
    require_captures_allow_call();
    *handle = machine.add<cublasLtHandle_t>(std::make_shared<CublasHandle>());
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return cublas_call(__func__, [&](Machine& machine) {
    machine.destroy<CublasHandle>(handle);
    require_no_capture_on(machine.current_gpu());
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  return cublas_call(__func__, [&](Machine& machine) {
    constexpr Index kWantedWorkspace = 4096;
    machine.use<CublasHandle>(handle);
    const Matmul product(operation, {}, {a, b, c, d});
    const int ways_to_sum =
        attribute_of<int>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
    require(product.d.type == DataType::Float32 ||
                (ways_to_sum & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
            "the search allows algorithms that add the parts of a sum in 16 bits");
    Algorithm algorithm{
        .workspace_bytes =
            std::min(kWantedWorkspace,
                     attribute_of<Index>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)),
        .bias_alignment = std::gcd(product.bias ? product.bias->address : 0, Index{16}),
        .epilogue = product.epilogue};
    for (int i = 0; i < 4; ++i)
      algorithm.alignments[i] =
          attribute_of<int>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i);
    *results = {std::bit_cast<cublasLtMatmulAlgo_t>(algorithm),
                static_cast<size_t>(algorithm.workspace_bytes)};
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return cublas_call(__func__, [&](Machine& machine) {
    machine.use<CublasHandle>(handle);
    Matmul product(operation, {a, b, c, d}, {a_layout, b_layout, c_layout, d_layout});
    product.alpha = *static_cast<const float*>(alpha);
    product.beta = *static_cast<const float*>(beta);
    require(chosen != nullptr, "a product without an algorithm is not simulated");
    const auto algorithm = std::bit_cast<Algorithm>(*chosen);
    require_fit(product, algorithm);
    const auto given = static_cast<Index>(workspace_bytes);
    require(given >= algorithm.workspace_bytes, "the workspace is too small for the algorithm");
    require_aligned(address_of(workspace), 256, "the workspace");
    const auto run = [=](MemoryAccess& memory) {
      memory.clobber(address_of(workspace), given);
      product.run(memory);
      memory.clobber(address_of(workspace), given);  // In case the result lies there.
    };
    use_stream(stream).enqueue({"cuBLASLt", product.bytes(), run, true});
  });
}
// NOLINTEND(readability-identifier-naming)
