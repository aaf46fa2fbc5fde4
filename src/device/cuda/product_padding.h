// Which matrix products are padded with zeros, so that tensor cores can take them.
#pragma once

#include <array>
#include <optional>

#include "core/portable.h"
#include "device/problems.h"

namespace lockstep::cuda {

// One of a product's arrays, as it lies in memory.
struct StoredMatrix {
  Index count() const { return rows * columns; }

  void* MatrixProduct::*address;
  DataType type;
  Index rows;
  Index columns;
};

// The left factor, the right factor and the result.
inline std::array<StoredMatrix, 3> matrices_of(const MatrixProduct& product) {
  const auto factor = [&](auto address, Index rows, Index columns, bool transposed) {
    return StoredMatrix{address, storage_of(product.precision), transposed ? columns : rows,
                        transposed ? rows : columns};
  };
  return {factor(&MatrixProduct::left, product.rows, product.depth, product.left_transposed),
          factor(&MatrixProduct::right, product.depth, product.columns, product.right_transposed),
          {&MatrixProduct::result, product.result_type(), product.rows, product.columns}};
}

// The product with its sizes rounded up, or nothing if that is not needed or would not pay.
inline std::optional<MatrixProduct> padded(const MatrixProduct& product) {
  // Estimates, in multiply-adds of the slow kernels: the copy of an element, and the launches.
  constexpr double kCostOfCopy = 128;
  constexpr double kCostOfLaunches = 2e8;
  constexpr Index kMostCopiedBytes = Index{2} << 30;

  const Index multiple = tensor_core_pitch_multiple(product.precision);
  MatrixProduct larger = product;
  larger.columns = round_up(product.columns, multiple);
  if (product.left_transposed) larger.rows = round_up(product.rows, multiple);
  if (!product.left_transposed || product.right_transposed)
    larger.depth = round_up(product.depth, multiple);

  Index copied = 0;
  Index copied_bytes = 0;
  for (std::size_t i = 0; i < 3; ++i) {
    const StoredMatrix matrix = matrices_of(larger)[i];
    if (matrix.count() == matrices_of(product)[i].count()) continue;
    copied += product.batch * matrix.count();
    copied_bytes += product.batch * matrix.count() * size_of(matrix.type);
  }
  const double work = static_cast<double>(product.batch * product.rows * product.columns) *
                      static_cast<double>(product.depth);
  const bool pays = work >= kCostOfLaunches + kCostOfCopy * static_cast<double>(copied);
  if (copied == 0 || !pays || copied_bytes > kMostCopiedBytes) return std::nullopt;
  return larger;
}

}  // namespace lockstep::cuda
