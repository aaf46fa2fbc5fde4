// What cuBLASLt can take of a matrix product in one call.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "device/problems.h"

namespace lockstep::cuda {

// cuBLASLt's ReLU has no ceiling, and its addend has the result's type.
inline bool can_fuse_epilogue(const MatrixProduct& product) {
  const Epilogue& epilogue = product.epilogue;
  return !epilogue.is_empty() && !(epilogue.relu && std::isfinite(epilogue.ceiling)) &&
         (!epilogue.addend.is_given() || epilogue.addend.type == storage_of(product.precision));
}

// Some of cuBLASLt's kernels spread the batch over an axis of the grid that ends at 65,535.
inline std::vector<MatrixProduct> parts_of(const MatrixProduct& product) {
  constexpr Index kLargestBatch = Index{63} * 1024;  // Keeps each part as aligned as the first.
  std::vector<MatrixProduct> parts;
  for (Index first = 0; first < product.batch; first += kLargestBatch) {
    const auto skip = [&](void* array, Index elements) {
      return (TypedPointer(array, storage_of(product.precision)) + first * elements).address;
    };
    MatrixProduct& part = parts.emplace_back(product);
    part.batch = std::min(kLargestBatch, product.batch - first);
    part.left = skip(product.left, product.rows * product.depth);
    part.right = skip(product.right, product.depth * product.columns);
    part.result = (TypedPointer(product.result, product.result_type()) +
                   first * product.rows * product.columns)
                      .address;
    if (TypedPointer& addend = part.epilogue.addend; addend.is_given())
      addend = addend + first * product.rows * product.columns;
  }
  return parts;
}

// Returns the alignment that all matrices of the batch have in one array: in bytes, at most 256.
inline std::uint32_t alignment_of(const void* first, Index elements, const MatrixProduct& product) {
  const Index stride = product.batch > 1 ? elements * size_of(storage_of(product.precision)) : 0;
  return static_cast<std::uint32_t>(
      std::gcd(reinterpret_cast<std::uintptr_t>(first), std::gcd(stride, 256)));
}

}  // namespace lockstep::cuda
