#include "device/cuda/geometry.h"

#include <algorithm>

namespace lockstep::cuda {
namespace {

constexpr Index kDeepestBlock = 64;  // CUDA's limit on blockDim.z.
constexpr Index kPacksPerCacheLine = 8;

// A thread takes about this many terms, if there are so many, to pay for merging its total.
constexpr Index kTermsPerThread = 8;

// So many blocks run at once on a large card, and so pass over the rows together and only once.
constexpr Index kBlocksOverRows = 256;

// The width of the fewest tiles that cover `count`. Several tiles are made about equal.
Index tile_width(Index count, Index widest) {
  if (count <= widest) return count;
  const Index even = divide_up(count, divide_up(count, widest));
  return std::min(round_up(even, kPacksPerCacheLine), widest);
}

// Groups get their blocks first and rows last, since splitting a total costs a second launch.
LaunchShape cover(Domain wanted, Index widest, Index most_blocks) {
  wanted.columns = std::max<Index>(wanted.columns, 1);
  wanted.rows = std::max<Index>(wanted.rows, 1);
  const Extents block = block_for(wanted, widest);
  const Index z = std::min(divide_up(wanted.groups, block.z), most_blocks);
  const Index x = std::min(divide_up(wanted.columns, block.x), most_blocks / z);
  const Index y = std::min(divide_up(wanted.rows, block.y), most_blocks / (z * x));
  return {extents(x, y, z), block};
}

Geometry plan_map(Domain domain, Index packs, Index most_blocks) {
  const Index rows = domain.groups * domain.rows;
  if (rows == 0 || packs == 0) return {domain};
  return {{rows, domain.columns}, cover({rows, packs}, kBlockThreads, most_blocks)};
}

Geometry plan_sweep(Domain domain, Index packs, Index most_blocks) {
  if (domain.rows == 0 || packs == 0) return {domain};
  return {domain,
          {extents(std::min(domain.rows, most_blocks), 1, 1),
           extents(std::min<Index>(packs, kBlockThreads), 1, 1)}};
}

Geometry plan_reduction(bool over_rows, Domain domain, Index packs, Index most_blocks) {
  const Index totals = over_rows ? domain.columns : 1;
  if (domain.groups == 0 || totals == 0) return {domain};

  Domain wanted{divide_up(domain.rows, kTermsPerThread), packs, domain.groups};
  if (!over_rows && packs > kPacksPerCacheLine) {
    wanted.columns = std::max(divide_up(packs, kTermsPerThread), kPacksPerCacheLine);
  }
  // Narrow blocks put more rows into each part, and so write fewer parts.
  const LaunchShape shape = cover(wanted, over_rows ? 16 : 32, most_blocks);
  const Domain parts{shape.grid.y * (over_rows ? 1 : shape.grid.x), totals, domain.groups};
  if (parts.rows == 1) return {domain, shape};
  return {domain, shape, parts, shape_for_parts(parts, {.reduction = most_blocks})};
}

}  // namespace

Extents block_for(Domain wanted, Index widest) {
  const Index width = tile_width(wanted.columns, std::max(widest, kBlockThreads / wanted.rows));
  const Index height = std::min(wanted.rows, kBlockThreads / width);
  const Index depth = std::min({wanted.groups, kBlockThreads / (width * height), kDeepestBlock});
  return extents(width, height, depth);
}

LaunchShape shape_for_parts(Domain parts, GridBudget budget) {
  constexpr Index kWidest = 4;
  LaunchShape shape = cover(parts, kWidest, budget.reduction);
  shape.grid.y = 1;
  return shape;
}

Geometry plan_geometry(Skeleton skeleton, Domain domain, int lanes, GridBudget budget) {
  const Index packs = divide_up(domain.columns, lanes);
  if (skeleton == Skeleton::Map) return plan_map(domain, packs, budget.map);
  if (skeleton == Skeleton::Sweep) return plan_sweep(domain, packs, budget.map);
  const bool over_rows = skeleton == Skeleton::ReduceRows;
  const Index most_blocks =
      std::min(budget.reduction, over_rows ? kBlocksOverRows : budget.reduction);
  return plan_reduction(over_rows, domain, packs, most_blocks);
}

}  // namespace lockstep::cuda
