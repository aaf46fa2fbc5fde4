// The jobs that a back end may give to a library: convolution, the matrix product and attention.
#pragma once

#include <optional>
#include <vector>

#include "core/layout.h"
#include "kernels/epilogue.h"
#include "lockstep/precision.h"

namespace lockstep::inline device {

class PackedWeights;

constexpr DataType storage_of(Precision precision) {
  if (precision == Precision::Bf16) return DataType::BFloat16;
  return precision == Precision::Fp16 ? DataType::Float16 : DataType::Float32;
}

constexpr DataType storage_of(Precision precision, bool is_wide) {
  return is_wide ? DataType::Float32 : storage_of(precision);
}

enum class ConvolutionPass { Forward, DataGradient, WeightGradient };

// How a back end chooses among its algorithms.
enum class Tuning {
  Heuristic,  // By a fixed rule.
  Timed,      // By running them, once for each problem and machine.
};

// Shapes are in Caffe's order, with two or three spatial axes, and all arrays are channels-last.
struct ConvolutionProblem {
  ConvolutionPass pass;
  Shape input;
  Shape weights;  // Outputs x inputs of a group x the window.
  Shape output;
  std::vector<Index> stride;
  std::vector<Index> pad;
  std::vector<Index> dilation;
  Precision precision;
  bool deterministic = false;  // Whether each run must give the same bits.
  Tuning tuning = Tuning::Heuristic;

  Index groups() const { return input[1] / weights[1]; }

  auto operator<=>(const ConvolutionProblem&) const = default;
};

// A pass writes one of the three arrays, or its gradient, and reads the other two.
struct ConvolutionArrays {
  void* input;
  void* weights;
  void* output;

  // Only the forward pass takes an epilogue and packed weights.
  Epilogue epilogue;
  PackedWeights* packed = nullptr;  // Given if the weights are in place, and never change.

  // The arrays that are FP32 in any precision, on a device that supports mixed types. Such a
  // result has only the bits of a 16-bit one.
  struct {
    bool input = false, weights = false, output = false;
  } wide;
};

// result = left * right, of row-major matrices that may be stored transposed.
struct MatrixProduct {
  DataType result_type() const { return storage_of(precision, wide.result); }

  Index rows;
  Index columns;
  Index depth;
  void* left;
  bool left_transposed;
  void* right;
  bool right_transposed;
  void* result;
  Precision precision;  // Also gives the matrices' type.
  Index batch = 1;      // All three arrays hold this many matrices, one after another.
  Epilogue epilogue;
  PackedWeights* packed = nullptr;  // Given if the right factor is in place, and never changes.

  // The arrays that are FP32 in any precision. Only a device that supports mixed types takes such a
  // factor, or an epilogue of such a result.
  struct {
    bool left = false, right = false, result = false;
  } wide;
  bool accumulates = false;    // Whether it adds to the result, which must be in FP32.
  bool rounds_result = false;  // Whether a wide result has only the bits of a 16-bit one.
  // Set if the right factor of an FP32 product is stored in 16 bits, on a device that
  // widens_weights().
  std::optional<DataType> narrow_right;
};

// cuBLASLt's fast kernels for tensor cores need rows of a multiple of 16 bytes. It is not enough
// that the rows lie so far apart.
constexpr Index tensor_core_pitch_multiple(Precision precision) {
  return precision == Precision::Fp32 ? 1 : 16 / size_of(storage_of(precision));
}

// For each head, softmax(scale * query * key') * value.
struct AttentionProblem {
  float scale() const { return 1 / std::sqrt(static_cast<float>(head_size)); }
  Index features() const { return heads * head_size; }
  // The elements from one token to the next, in the query, the key, the value and their gradients.
  Index input_pitch() const { return packed ? 3 * features() : features(); }
  auto operator<=>(const AttentionProblem&) const = default;

  Index batch;
  Index heads;
  Index queries;
  Index keys;
  Index head_size;
  bool causal;  // Query i sees the keys up to i. There are then as many queries as keys.
  Precision precision;
  bool deterministic = false;
  bool backward = false;
  // Each token's query, key and value lie side by side in one array, and so do their gradients.
  bool packed = false;
  bool has_key_ranges = false;
  bool has_mask = false;  // The key ranges come as a mask too.
};

// All but log_sums and key_ranges are batch x tokens x heads x head_size, and have the precision's
// type. In a packed problem, `key` and `value` point into the array that starts at `query`.
struct AttentionArrays {
  void* query;
  void* key;
  void* value;
  void* output;
  float* log_sums;  // The softmax's log-sum-exp: batch x heads x queries.

  // The backward pass reads the arrays above and output_gradient, and writes the other gradients.
  void* output_gradient = nullptr;
  void* query_gradient = nullptr;
  void* key_gradient = nullptr;
  void* value_gradient = nullptr;

  const float* key_ranges = nullptr;  // batch x queries x 2: the first and the last visible key.
  void* mask = nullptr;  // batch x queries x keys, added to the scores: 0, or far below any score.
};

// The cache of each text starts at a multiple of this many rows, and so ends the whole cache.
inline constexpr Index kCacheBlock = 16;

// A step of decoding: writes each token's key and value into its row of the cache, and then lets
// its query attend to the rows of its own text up to that one. A text's rows are adjacent, and so
// are its tokens in a step, in the order of their positions. Rows that no step has written hold any
// bits. The scores are scaled by the inverse root of head_size.
struct CachedAttention {
  Index tokens;
  Index heads;
  Index groups;  // The heads of the keys and values. Each serves heads / groups adjacent queries.
  Index head_size;
  Index window;    // How many tokens a token sees, itself included, or 0 for all before it.
  Index capacity;  // The rows of the cache.

  TypedPointer query;      // Tokens x heads x head_size.
  TypedPointer key;        // Tokens x groups x head_size.
  TypedPointer value;      // Tokens x groups x head_size.
  TypedPointer output;     // Tokens x heads x head_size.
  TypedPointer cache;      // 2 x groups x capacity x head_size elements, in the device's own order.
  const float* positions;  // Of each token in its text.
  const float* rows;       // Of each token in the cache. Padding has -1, and its output is zeros.
};

}  // namespace lockstep::inline device
