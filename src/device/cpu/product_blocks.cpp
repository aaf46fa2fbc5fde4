#include "device/cpu/product_blocks.h"

#include <algorithm>

#include "core/portable.h"

namespace lockstep::cpu {
namespace {

// Columns are cut at multiples of this, so that blocks have whole vectors and cache lines.
constexpr Index kColumnUnit = 16;
// Reading an element of a factor costs a block about as much as this many multiply-adds.
constexpr Index kCostOfReading = 16;
// A block of this many rows is worth reading the whole right factor for.
constexpr Index kEnoughRows = 32;

struct BlockSize {
  Index cost() const { return batch * (rows * columns + kCostOfReading * (rows + columns)); }

  Index batch;
  Index rows;
  Index columns;
};

BlockSize cheapest_size(const MatrixProduct& product, int most, bool keeps_rows_whole) {
  BlockSize cheapest{product.batch, product.rows, product.columns};
  for (int batch_parts = most; batch_parts > 0; --batch_parts) {
    for (int row_parts = 1; batch_parts * row_parts <= most; ++row_parts) {
      const int column_parts = keeps_rows_whole ? 1 : most / (batch_parts * row_parts);
      const Index columns = divide_up(product.columns, column_parts);
      const BlockSize size{divide_up(product.batch, batch_parts),
                           divide_up(product.rows, row_parts),
                           std::min(round_up(columns, kColumnUnit), product.columns)};
      if (size.cost() < cheapest.cost()) cheapest = size;
    }
  }
  return cheapest;
}

}  // namespace

std::vector<ResultRange> ranges_of(const MatrixProduct& product, int most, bool keeps_rows_whole) {
  const BlockSize size = cheapest_size(product, most, keeps_rows_whole);
  std::vector<ResultRange> ranges;
  for (Index matrix = 0; matrix < product.batch; matrix += size.batch) {
    for (Index row = 0; row < product.rows; row += size.rows) {
      for (Index column = 0; column < product.columns; column += size.columns) {
        ranges.push_back({{matrix, std::min(matrix + size.batch, product.batch)},
                          {row, std::min(row + size.rows, product.rows)},
                          {column, std::min(column + size.columns, product.columns)}});
      }
    }
  }
  return ranges;
}

std::vector<ProductBlock> blocks_of(const MatrixProduct& product, int most) {
  const Index rows = product.rows;
  const Index columns = product.columns;
  const Index depth = product.depth;
  const auto element = [&](void* array, Index index) {
    return static_cast<std::byte*>(array) + index * size_of(storage_of(product.precision));
  };
  // For a BF16 block that is not dense, oneDNN takes a workspace that holds the result in FP32.
  const bool keeps_rows_whole = product.precision == Precision::Bf16 && !product.left_transposed &&
                                product.batch * rows >= kEnoughRows * most;
  std::vector<ProductBlock> blocks;
  for (const ResultRange& range : ranges_of(product, most, keeps_rows_whole)) {
    const Index matrix = range.matrices.first, row = range.rows.first, column = range.columns.first;
    ProductBlock& block = blocks.emplace_back(product);
    block.batch = range.matrices.end - matrix;
    block.rows = range.rows.end - row;
    block.columns = range.columns.end - column;
    block.left =
        element(product.left, matrix * rows * depth + row * (product.left_transposed ? 1 : depth));
    block.right = element(
        product.right, matrix * depth * columns + column * (product.right_transposed ? depth : 1));
    block.result = static_cast<std::byte*>(product.result) +
                   ((matrix * rows + row) * columns + column) * size_of(product.result_type());
  }
  return blocks;
}

}  // namespace lockstep::cpu
