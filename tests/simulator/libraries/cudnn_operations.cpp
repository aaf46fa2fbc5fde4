#include "simulator/libraries/cudnn_operations.h"

#include <algorithm>

namespace lockstep::simulator {
namespace {

bool is_simulated_value(const Descriptor& described, Descriptor::Attribute attribute) {
  const auto type = [&] { return described.one<cudnnDataType_t>(attribute); };
  switch (attribute) {
    case CUDNN_ATTR_CONVOLUTION_COMP_TYPE:
    case CUDNN_ATTR_MATMUL_COMP_TYPE:
    case CUDNN_ATTR_REDUCTION_COMP_TYPE: return type() == CUDNN_DATA_FLOAT;
    case CUDNN_ATTR_POINTWISE_MATH_PREC:
      return type() == CUDNN_DATA_FLOAT || type() == CUDNN_DATA_BOOLEAN ||
             type() == CUDNN_DATA_INT32;
    case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA:
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA:
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA:
    case CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1:
    case CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2: return described.real(attribute, 0) == 1;
    case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA:
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA:
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA:
    case CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE: return described.real(attribute, 1) == 0;
    case CUDNN_ATTR_CONVOLUTION_CONV_MODE:
      return described.one<int>(attribute) == CUDNN_CROSS_CORRELATION;
    // The values of these are read.
    case CUDNN_ATTR_TENSOR_UNIQUE_ID:
    case CUDNN_ATTR_TENSOR_DATA_TYPE:
    case CUDNN_ATTR_TENSOR_DIMENSIONS:
    case CUDNN_ATTR_TENSOR_STRIDES:
    case CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT:
    case CUDNN_ATTR_TENSOR_IS_VIRTUAL:
    case CUDNN_ATTR_TENSOR_IS_BY_VALUE:
    case CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES:
    case CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS:
    case CUDNN_ATTR_CONVOLUTION_DILATIONS:
    case CUDNN_ATTR_POINTWISE_MODE:
    case CUDNN_ATTR_POINTWISE_AXIS:
    case CUDNN_ATTR_POINTWISE_NAN_PROPAGATION:
    case CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP:
    case CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP:
    case CUDNN_ATTR_REDUCTION_OPERATOR:
#if CUDNN_VERSION >= 91100
    case CUDNN_ATTR_REDUCTION_IS_DETERMINISTIC:  // The simulator's reductions always are.
#endif
    // The real library has checked these against the tensors' sizes.
    case CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS:
    case CUDNN_ATTR_CONVOLUTION_POST_PADDINGS: return true;
    default: return false;
  }
}

void require_simulated_values(const Descriptor& described) {
  for (const auto& [attribute, bytes] : described.values) {
    require(is_simulated_value(described, attribute),
            "cuDNN's attribute {} is not simulated, or not with this value",
            static_cast<int>(attribute));
  }
}

}  // namespace

Signature signature_of(const Descriptor& operation) {
  switch (operation.kind) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return {
          "convolution",
          {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W},
          {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}};
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return {"data gradient",
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX}};
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return {"weight gradient",
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW}};
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return {"attention",
              {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC},
              {CUDNN_ATTR_OPERATION_MATMUL_CDESC}};
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return {nullptr,
              {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
               CUDNN_ATTR_OPERATION_POINTWISE_TDESC},
              {CUDNN_ATTR_OPERATION_POINTWISE_YDESC}};
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return {
          nullptr, {CUDNN_ATTR_OPERATION_REDUCTION_XDESC}, {CUDNN_ATTR_OPERATION_REDUCTION_YDESC}};
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return {nullptr, {CUDNN_ATTR_OPERATION_RESHAPE_XDESC}, {CUDNN_ATTR_OPERATION_RESHAPE_YDESC}};
#if CUDNN_VERSION >= 91301
    case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:
      return {"attention",
              {CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
               CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC},
              {CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC}};
#endif
    default: fault("cuDNN's operation {} is not simulated", static_cast<int>(operation.kind));
  }
}

void require_simulated(const Descriptor& operation) {
  const auto [name, inputs, outputs] = signature_of(operation);
  require_simulated_values(operation);
  for (const auto& [attribute, parts] : operation.children) {
    const Descriptor& part = *parts.at(0);
    const bool is_bound =
        std::ranges::count(inputs, attribute) + std::ranges::count(outputs, attribute) > 0;
    require(part.children.empty() && (is_bound || part.kind != CUDNN_BACKEND_TENSOR_DESCRIPTOR),
            "cuDNN's attribute {} is not simulated", static_cast<int>(attribute));
    require_simulated_values(part);
  }
}

}  // namespace lockstep::simulator
