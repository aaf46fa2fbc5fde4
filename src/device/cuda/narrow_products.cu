// Both routines read the weights from memory once. A few rows take a kernel that widens them in its
// registers. More rows are split into BF16 terms, so that tensor cores can take BF16 weights.
#include "device/cuda/narrow_products.h"

#include <algorithm>

#include "device/cuda/launch.cuh"
#include "device/cuda/typed_forms.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kTileRows = 4;
constexpr int kTileSums = kTileRows * kWidePack;
static_assert(kTileSums == kWarpThreads);

// How many adjacent threads take the same depths of adjacent columns, so as to read whole sectors.
constexpr int threads_abreast(bool right_transposed) { return right_transposed ? 1 : 4; }

using Halves = Elements<std::uint16_t, kWidePack>;

struct Product : MatrixProduct {
  // Stores an element of the result, with the epilogue. `row` counts through the whole batch.
  __device__ void finish(Index row, Index column, float sum) const {
    float& element = static_cast<float*>(result)[row * columns + column];
    if (accumulates) sum += element;
    if (epilogue.bias != nullptr) sum += epilogue.bias[column];
    if (epilogue.addend.is_given()) sum += epilogue.addend[row * columns + column];
    element = epilogue.relu ? rectified(Pack<1>(sum), epilogue.ceiling)[0] : sum;
  }

  // The factors of this block's place in the batch.
  __device__ const float* left_matrix() const {
    return static_cast<const float*>(left) + blockIdx.y * rows * depth;
  }
  __device__ const std::uint16_t* right_matrix() const {
    return static_cast<const std::uint16_t*>(right) + blockIdx.y * depth * columns;
  }
};

// A thread's sums for kTileRows x kWidePack elements of the result. In place of rows and columns
// past the result's edges, it takes zeros or some that exist.
struct Tile {
  // Adds the terms of kWidePack depths. All rows of both factors must be whole, aligned packs.
  template <class Half, bool RightTransposed>
  __device__ __forceinline__ void add_pack(const Product& product, Index depth) {
    const Index columns = product.columns, depths = product.depth;
    Halves right[kWidePack];
#pragma unroll
    for (int i = 0; i < kWidePack; ++i) {
      const Index start = RightTransposed
                              ? min(column + i, columns - 1) * depths + depth
                              : (depth + i) * columns + min(column, columns - kWidePack);
      right[i] = Halves::at(product.right_matrix() + start, true);
    }
    Pack<kWidePack> left[kTileRows];
#pragma unroll
    for (int r = 0; r < kTileRows; ++r) {
      const float* const start = product.left_matrix() + (row + r) * depths;
      left[r] = row + r < product.rows ? Lanes<kWidePack>{depth, true}.load(start) : 0;
    }
#pragma unroll
    for (int i = 0; i < kWidePack; ++i) {
#pragma unroll
      for (int j = 0; j < kWidePack; ++j) {
        const int c = RightTransposed ? i : j, d = RightTransposed ? j : i;
        const float weight = Half::widen(right[i].lanes[j]);
        for (int r = 0; r < kTileRows; ++r) sums[r * kWidePack + c] += left[r][d] * weight;
      }
    }
  }

  // Adds the terms of one depth, for factors of any size.
  template <bool RightTransposed>
  __device__ __forceinline__ void add_one(const Product& product, Index depth) {
    float left[kTileRows];
#pragma unroll
    for (int r = 0; r < kTileRows; ++r) {
      const Index own = min(row + r, product.rows - 1);
      left[r] = product.left_matrix()[product.left_transposed ? depth * product.rows + own
                                                              : own * product.depth + depth];
    }
#pragma unroll
    for (int c = 0; c < kWidePack; ++c) {
      const Index own = min(column + c, product.columns - 1);
      const Index place =
          RightTransposed ? own * product.depth + depth : depth * product.columns + own;
      const std::uint16_t bits = product.right_matrix()[place];
      const float weight =
          product.narrow_right == DataType::BFloat16 ? BFloat16::widen(bits) : Float16::widen(bits);
      for (int r = 0; r < kTileRows; ++r) sums[r * kWidePack + c] += left[r] * weight;
    }
  }

  Index row;
  Index column;
  float sums[kTileSums] = {};
};

// Adds up the sums of a warp's threads that are a multiple of `Abreast` apart. At each step a
// thread hands over half of what it has, and so ends with the totals from lane / Abreast * Abreast.
template <int Abreast, int Distance = kWarpThreads / 2>
__device__ __forceinline__ void reduce_scatter(float (&sums)[kTileSums]) {
  const bool keeps_upper = (threadIdx.x & Distance) != 0;
#pragma unroll
  for (int i = 0; i < Distance; ++i) {
    const float lower = sums[i], upper = sums[i + Distance];
    sums[i] =
        (keeps_upper ? upper : lower) + __shfl_xor_sync(~0U, keeps_upper ? lower : upper, Distance);
  }
  if constexpr (Distance > Abreast) reduce_scatter<Abreast, Distance / 2>(sums);
}

// A block computes a tile of the result, and its threads share out the depth. The grid is tiles x
// batch. The tiles of the same columns are adjacent in it, so they meet in the cache.
template <class Form, bool RightTransposed>
__global__ void __launch_bounds__(kBlockThreads, 2)
    multiply_widening(const __grid_constant__ Product product) {
  constexpr int kAbreast = threads_abreast(RightTransposed);
  constexpr int kDepths = kIsTyped<Form> ? kWidePack : 1;  // That a thread takes at a time.
  __shared__ float warp_totals[kBlockThreads / kWarpThreads][kAbreast][kTileSums];
  const auto tiles_down = static_cast<unsigned>(divide_up(product.rows, kTileRows));
  const Index first_column = Index{blockIdx.x / tiles_down} * kAbreast * kWidePack;
  const int lane = threadIdx.x % kWarpThreads, own_pack = lane % kAbreast;

  Tile tile{Index{blockIdx.x % tiles_down} * kTileRows, first_column + own_pack * kWidePack};
#pragma unroll 1
  for (Index depth = threadIdx.x / kAbreast * kDepths; depth < product.depth;
       depth += blockDim.x / kAbreast * kDepths) {
    if constexpr (kIsTyped<Form>) {
      tile.add_pack<Form, RightTransposed>(product, depth);
    } else {
      tile.add_one<RightTransposed>(product, depth);
    }
  }

  reduce_scatter<kAbreast>(tile.sums);
  for (int i = 0; i < kAbreast; ++i)
    warp_totals[threadIdx.x / kWarpThreads][own_pack][lane - own_pack + i] = tile.sums[i];
  __syncthreads();
  for (int pack = threadIdx.x / kWarpThreads; pack < kAbreast; pack += blockDim.x / kWarpThreads) {
    float total = 0;
    for (int warp = 0; warp < blockDim.x / kWarpThreads; ++warp)
      total += warp_totals[warp][pack][lane];
    const Index row = tile.row + lane / kWidePack;
    const Index column = first_column + pack * kWidePack + lane % kWidePack;
    if (row < product.rows && column < product.columns)
      product.finish(blockIdx.y * product.rows + row, column, total);
  }
}

class WideningRoutine final : public Routine {
 public:
  explicit WideningRoutine(const MatrixProduct& product) : product_{product} {}

  void enqueue(Stream& stream, void* /*workspace*/) override {
    const Index abreast = threads_abreast(product_.right_transposed);
    const Index tiles =
        divide_up(product_.rows, kTileRows) * divide_up(product_.columns, abreast * kWidePack);
    const Index wanted = round_up(divide_up(product_.depth, kWidePack) * abreast, kWarpThreads);
    const LaunchShape shape{extents(tiles, product_.batch),
                            extents(std::min<Index>(wanted, kBlockThreads))};
    launch(product_.right_transposed ? kernel<true>() : kernel<false>(), shape, stream, product_);
  }

 private:
  bool has_whole_packs() const {
    return Elements<float, kWidePack>::aligned(static_cast<float*>(product_.left)) &&
           Halves::aligned(static_cast<std::uint16_t*>(product_.right)) &&
           !product_.left_transposed && product_.depth % kWidePack == 0 &&
           (product_.right_transposed || product_.columns % kWidePack == 0);
  }

  template <bool RightTransposed>
  auto kernel() const -> void (*)(Product) {
    if (!has_whole_packs()) return multiply_widening<AnyType, RightTransposed>;
    return product_.narrow_right == DataType::BFloat16
               ? multiply_widening<BFloat16, RightTransposed>
               : multiply_widening<Float16, RightTransposed>;
  }

  Product product_;
};

// Both grids have a thread for each column, and a block for each row.
__global__ void split_into_terms(const __grid_constant__ Product product, int terms,
                                 std::uint16_t* stacked) {
  const Index depth = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (depth >= product.depth) return;
  float rest = static_cast<const float*>(product.left)[blockIdx.y * product.depth + depth];
  for (int term = 0; term < terms; ++term) {
    const std::uint16_t bits = BFloat16::narrow(rest);
    stacked[(term * product.rows + blockIdx.y) * product.depth + depth] = bits;
    rest -= BFloat16::widen(bits);
  }
}

__global__ void add_terms(const __grid_constant__ Product product, int terms,
                          const float* stacked) {
  const Index column = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (column >= product.columns) return;
  const auto term = [&](int number) {
    return stacked[(number * product.rows + blockIdx.y) * product.columns + column];
  };
  product.finish(blockIdx.y, column, (terms > 2 ? term(2) : 0) + term(1) + term(0));
}

// A BF16 number has 8 significant bits, so three terms hold a float, and two hold more than TF32
// does. They are stacked as rows. The workspace has them, their products, and cuBLASLt's own part.
class SplittingRoutine final : public Routine {
 public:
  SplittingRoutine(Device& device, const MatrixProduct& product)
      : device_(device),
        product_{product},
        terms_(product.precision == Precision::Tf32 ? 2 : 3),
        stacked_{.rows = terms_ * product.rows,
                 .columns = product.columns,
                 .depth = product.depth,
                 .right = product.right,
                 .right_transposed = product.right_transposed,
                 .precision = Precision::Bf16,
                 .wide = {.result = true}},
        library_(device.plan(stacked_)) {}

  Index workspace_bytes() const override {
    return left_bytes() + result_bytes() + library_->workspace_bytes();
  }

  void enqueue(Stream& stream, void* workspace) override {
    auto* const start = static_cast<std::byte*>(workspace);
    if (stacked_.left != start) {  // A routine is planned for the addresses of its arrays.
      stacked_.left = start;
      stacked_.result = start + left_bytes();
      library_ = device_.plan(stacked_);
    }
    launch(split_into_terms, covering(product_.depth), stream, product_, terms_,
           static_cast<std::uint16_t*>(stacked_.left));
    library_->enqueue(stream, start + left_bytes() + result_bytes());
    launch(add_terms, covering(product_.columns), stream, product_, terms_,
           static_cast<const float*>(stacked_.result));
  }

 private:
  Index bytes_of(Index columns, DataType type) const {
    return round_up(stacked_.rows * columns * size_of(type), kAlignment);
  }
  Index left_bytes() const { return bytes_of(stacked_.depth, DataType::BFloat16); }
  Index result_bytes() const { return bytes_of(stacked_.columns, DataType::Float32); }

  LaunchShape covering(Index columns) const {
    return {extents(divide_up(columns, kBlockThreads), product_.rows), extents(kBlockThreads)};
  }

  Device& device_;
  Product product_;
  int terms_;
  MatrixProduct stacked_;
  std::unique_ptr<Routine> library_;
};

}  // namespace

std::unique_ptr<Routine> plan_narrow_product(Device& device, const MatrixProduct& product) {
  const bool can_split = product.narrow_right == DataType::BFloat16 &&
                         device.supports_matmul(DataType::BFloat16) && product.batch == 1 &&
                         !product.left_transposed;
  if (can_split && product.rows > kTileRows)
    return std::make_unique<SplittingRoutine>(device, product);
  return std::make_unique<WideningRoutine>(product);
}

}  // namespace lockstep::cuda
