// Cuts a matrix product into blocks of its result, which threads compute on their own.
#pragma once

#include <vector>

#include "device/problems.h"
#include "kernels/skeleton.h"

namespace lockstep::cpu {

// Some rows and columns of some of the matrices of a result.
struct ResultRange {
  Span matrices;
  Span rows;
  Span columns;
};

// Returns at most `most` ranges that cover the result, none of them empty.
std::vector<ResultRange> ranges_of(const MatrixProduct& product, int most, bool keeps_rows_whole);

// The product of some rows and columns of some of the matrices. Its arrays start at the block, and
// keep the strides of the whole product. It takes the whole depth, so no sum is divided.
using ProductBlock = MatrixProduct;

// Returns at most `most` blocks that cover the result, none of them empty.
std::vector<ProductBlock> blocks_of(const MatrixProduct& product, int most);

}  // namespace lockstep::cpu
