#include "formats/fortran_rows.h"

#include <algorithm>
#include <span>

namespace lockstep::inline formats {
namespace {

// Copies an array in Fortran order, whose first axis has a step of `stride` bytes, to `target` in C
// order. Returns the end of the copy.
char* copy_in_c_order(const char* source, std::span<const Index> extents, Index stride,
                      Index element_bytes, char* target) {
  if (extents.empty()) return std::copy_n(source, element_bytes, target);
  for (Index i = 0; i < extents[0]; ++i) {
    target = copy_in_c_order(source + i * stride, extents.subspan(1), stride * extents[0],
                             element_bytes, target);
  }
  return target;
}

}  // namespace

FortranRows::FortranRows(const std::string& path, Index start, Shape shape, Index element_bytes)
    : file_(path), start_(start), shape_(std::move(shape)), element_bytes_(element_bytes) {}

std::string FortranRows::read(Index row) const {
  std::string bytes(shape_.count(1) * element_bytes_, '\0');
  if (bytes.empty()) return bytes;
  const std::shared_ptr<Block> block = block_of(row);
  if (const std::lock_guard lock(block->loading); block->columns.empty())
    block->columns = read_columns(block->first, block->rows);
  copy_in_c_order(&block->columns[(row - block->first) * element_bytes_],
                  std::span(shape_.extents()).subspan(1), block->rows * element_bytes_,
                  element_bytes_, bytes.data());
  return bytes;
}

std::shared_ptr<FortranRows::Block> FortranRows::block_of(Index row) const {
  constexpr Index kBlockBytes = 32 << 20;
  constexpr Index kMostRows = 4096;
  const Index rows =
      std::clamp<Index>(kBlockBytes / (shape_.count(1) * element_bytes_), 1, kMostRows);
  const Index first = row - row % rows;
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Block>& own = blocks_[std::this_thread::get_id()];
  for (const auto& [thread, block] : blocks_) {
    if (block && block->first == first) return own = block;
  }
  own = std::make_shared<Block>();
  own->first = first;
  own->rows = std::min(rows, shape_[0] - first);
  return own;
}

std::string FortranRows::read_columns(Index first, Index rows) const {
  // Where columns are short, reading over the other rows is faster than a call for each column.
  constexpr Index kShortColumnBytes = 4 << 10;
  constexpr Index kShortColumnsInRead = 256;
  const Index stride = shape_[0] * element_bytes_;
  const Index wanted = rows * element_bytes_;
  const Index count = shape_.count(1);
  const Index step = stride <= kShortColumnBytes ? kShortColumnsInRead : 1;
  std::string columns;
  columns.reserve(count * wanted);
  std::string piece;
  for (Index column = 0; column < count; column += step) {
    const Index taken = std::min(step, count - column);
    piece.resize((taken - 1) * stride + wanted);
    file_.read(start_ + column * stride + first * element_bytes_, piece);
    for (Index i = 0; i < taken; ++i) columns.append(piece, i * stride, wanted);
  }
  return columns;
}

}  // namespace lockstep::inline formats
