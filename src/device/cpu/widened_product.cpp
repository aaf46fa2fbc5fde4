#include "device/cpu/widened_product.h"

#include <algorithm>

#include "device/cpu/block_epilogue.h"
#include "device/cpu/product_blocks.h"
#include "device/device.h"

namespace lockstep::cpu {
namespace {

// Each tile converts and packs its factors anew, so a smaller one would spend too long on that.
constexpr Index kTileSide = 512;
constexpr Index kTileDepth = 256;
constexpr Index kTileUnit = 32;

Index extent_of(Span span) { return span.end - span.first; }

// The length of equal pieces of a span, which is at most `most`, a multiple of kTileUnit.
Index piece_length(Index whole, Index most) {
  return std::min(round_up(divide_up(whole, divide_up(whole, most)), kTileUnit), whole);
}

void for_each_span(Span whole, Index length, const auto& visit) {
  for (Index first = whole.first; first < whole.end; first += length)
    visit(Span{first, std::min(first + length, whole.end)});
}

// The matrices of one side of a product, one after another.
struct StoredFactor {
  TypedPointer start;
  Index rows;
  Index columns;
  bool is_transposed;  // Whether each matrix is stored as columns x rows.
};

class WidenedProduct final : public HostRoutine, public BlockProducer {
 public:
  WidenedProduct(const MatrixProduct& product, OneDnn library, int threads, CopyRows* copy)
      : product_(product),
        library_(std::move(library)),
        copy_(copy),
        ranges_(ranges_of(product, threads, false)) {}

  Index workspace_bytes() const override {
    return std::ssize(ranges_) * share_floats_ * size_of(DataType::Float32);
  }
  void set_epilogue(const BlockEpilogue& epilogue) override { block_epilogue_ = &epilogue; }

  void start() override {
    library_.run_parts(std::ssize(ranges_), [this](int share) {
      const ResultRange& range = ranges_[share];
      for (Index matrix = range.matrices.first; matrix < range.matrices.end; ++matrix) {
        for_each_span(range.rows, tile_rows_, [&](Span rows) {
          for_each_span(range.columns, tile_columns_,
                        [&](Span columns) { compute(share, matrix, rows, columns); });
        });
      }
    });
  }

 private:
  // A tile of the result is summed in FP32 over the whole depth, and rounded once.
  void compute(int share, Index matrix, Span rows, Span columns) const {
    float* const memory = static_cast<float*>(workspace()) + share * share_floats_;
    const Index height = extent_of(rows), width = extent_of(columns);
    const Index first_row = matrix * product_.rows + rows.first;
    const MatrixView result = result_.from(first_row, columns.first);
    const MatrixView sums =
        product_.wide.result ? result : MatrixView{memory + sums_offset_, width};
    for_each_span({0, product_.depth}, tile_depth_, [&](Span depths) {
      multiply_tile({.rows = height,
                     .columns = width,
                     .depth = extent_of(depths),
                     .left = widened(left_, matrix, rows, depths, memory),
                     .left_transposed = left_.is_transposed,
                     .right = widened(right_, matrix, depths, columns, memory + right_offset_),
                     .right_transposed = right_.is_transposed,
                     .result = sums,
                     .accumulates = product_.accumulates || depths.first > 0});
    });
    const bool is_exact = product_.wide.result && !product_.rounds_result;
    if (!is_exact || !product_.epilogue.is_empty()) {
      copy_({height, width, sums, result, storage_of(product_.precision, is_exact),
             product_.epilogue.from(first_row * result.pitch, columns.first)});
    }
    if (block_epilogue_ != nullptr)
      block_epilogue_->finish(share, {first_row, first_row + height}, columns);
  }

  // Gives a tile of a factor in FP32, transposed if the factor is. Any copy goes into `memory`.
  MatrixView widened(const StoredFactor& factor, Index matrix, Span rows, Span columns,
                     float* memory) const {
    if (factor.is_transposed) std::swap(rows, columns);
    const MatrixView stored{factor.start + matrix * factor.rows * factor.columns,
                            factor.is_transposed ? factor.rows : factor.columns};
    if (!factor.start.is_half() && product_.narrow_right)
      return stored.from(rows.first, columns.first);
    const MatrixView copy{memory, extent_of(columns)};
    copy_({extent_of(rows), extent_of(columns), stored.from(rows.first, columns.first), copy,
           storage_of(product_.precision)});
    return copy;
  }

  static Index aligned(Index floats) {
    return round_up(floats, kAlignment / size_of(DataType::Float32));
  }

  MatrixProduct product_;
  OneDnn library_;
  CopyRows* copy_;
  std::vector<ResultRange> ranges_;  // One for each share. The first is the largest.
  const BlockEpilogue* block_epilogue_ = nullptr;

  StoredFactor left_{{product_.left, storage_of(product_.precision, product_.wide.left)},
                     product_.rows,
                     product_.depth,
                     product_.left_transposed};
  StoredFactor right_{{product_.right, product_.narrow_right.value_or(
                                           storage_of(product_.precision, product_.wide.right))},
                      product_.depth,
                      product_.columns,
                      product_.right_transposed};
  MatrixView result_{{product_.result, product_.result_type()}, product_.columns};

  Index tile_rows_ = piece_length(extent_of(ranges_[0].rows), kTileSide);
  // Few rows wait for memory in any case, so narrow tiles cost them nothing and save workspace.
  Index tile_columns_ =
      piece_length(extent_of(ranges_[0].columns),
                   std::clamp(round_up(2 * tile_rows_, kTileUnit), kTileSide / 4, kTileSide));
  Index tile_depth_ = piece_length(product_.depth, kTileDepth);

  // A share's part of the workspace starts with the tile of the left factor.
  Index right_offset_ = aligned(tile_rows_ * tile_depth_);
  Index sums_offset_ = right_offset_ + aligned(tile_depth_ * tile_columns_);
  Index share_floats_ =
      sums_offset_ + (product_.wide.result ? 0 : aligned(tile_rows_ * tile_columns_));
};

}  // namespace

std::unique_ptr<Routine> plan_widened(const MatrixProduct& product, const OneDnn& library,
                                      int threads, CopyRows* copy) {
  MatrixProduct own = product;
  own.wide.result |= product.narrow_right.has_value();
  return std::make_unique<WidenedProduct>(own, library, threads, copy);
}

}  // namespace lockstep::cpu
