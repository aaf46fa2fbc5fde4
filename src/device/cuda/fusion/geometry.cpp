#include "device/cuda/fusion/geometry.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lockstep::cuda {
namespace {

Index power_of_two_from(Index count) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

Domain domain_of(const Fusion& fusion) {
  const Index groups = fusion.count(1 + fusion.row_axes);
  return {fusion.count(1) / groups, fusion.columns(), groups};
}

// Whether the array has the bulk of the bytes, unlike a bias or a row's mean.
bool is_streamed(const Fusion& fusion, const Fusion::Array& array) {
  return array.strides[0] != 0 &&
         (varies(array, 1, 1 + fusion.row_axes) || domain_of(fusion).rows == 1);
}

// The loads from streamed arrays for one pack, where only those of the widest kind count.
int loads_per_pack(const Fusion& fusion, int lanes) {
  int wide = 0;
  int all = 0;
  for (const Instruction& instruction : fusion.instructions) {
    if (instruction.kind != Instruction::Load) continue;
    const Fusion::Array& array = fusion.arrays[instruction.array];
    if (!is_streamed(fusion, array)) continue;
    const int adjacent = adjacent_elements(array, lanes);
    all += lanes / adjacent;
    if (adjacent * size_of(array.start.type) == kAccessBytes) wide += lanes / adjacent;
  }
  return wide > 0 ? wide : (all + 1) / 2;
}

// How often a thread repeats `loads` before it waits for the first.
int repeats_for(int loads) {
  if (loads == 0 || loads >= 2 * kLoadsInFlight) return 1;
  return 2 * loads > kLoadsInFlight ? 2 : kLoadsInFlight;
}

// A row that is reduced lies in a part of one warp, or in whole warps.
Extents block_for_whole_rows(Domain wanted) {
  const Index width = wanted.columns > kWarpThreads ? round_up(wanted.columns, kWarpThreads)
                                                    : power_of_two_from(wanted.columns);
  const Index rows_in_a_warp = divide_up(kWarpThreads, width);
  return block_for({round_up(wanted.rows, rows_in_a_warp), width, wanted.groups}, width);
}

}  // namespace

bool is_small(const Fusion& fusion) { return fusion.count() <= 1 << 16; }

bool varies(const Fusion::Array& array, int first, int end) {
  return std::any_of(array.strides.begin() + first, array.strides.begin() + end,
                     [](Index stride) { return stride != 0; });
}

int adjacent_elements(const Fusion::Array& array, int lanes) {
  if (array.strides[0] != 1) return 1;
  const Index size = size_of(array.start.type);
  Index count = std::gcd<Index, Index>(lanes, kAccessBytes / size);
  count = std::gcd(count, reinterpret_cast<std::intptr_t>(array.start.address) / size);
  for (std::size_t axis = 1; axis < array.strides.size(); ++axis)
    count = std::gcd(count, array.strides[axis]);
  return static_cast<int>(count);
}

int widest_pack(const Fusion& fusion) {
  int lanes = 1;
  for (const Fusion::Array& array : fusion.arrays) {
    if (is_streamed(fusion, array)) lanes = std::max(lanes, adjacent_elements(array, kWidePack));
  }
  return lanes;
}

FusionGeometry::FusionGeometry(const Fusion& fusion) : domain(domain_of(fusion)) {
  const bool has_whole_rows = fusion.has(Instruction::ReduceColumns);
  const bool has_totals = fusion.has(Instruction::ReduceRows);
  const bool unrolls = !is_small(fusion);
  if (unrolls) lanes = static_cast<int>(std::gcd(widest_pack(fusion), domain.columns));
  const Index packs_in_a_row = domain.columns / lanes;
  const int loads = unrolls ? loads_per_pack(fusion, lanes) : 0;
  if (has_whole_rows) {
    packs = static_cast<int>(power_of_two_from(divide_up(packs_in_a_row, kBlockThreads)));
  } else if (domain.rows == 1) {
    packs = repeats_for(loads);
  }
  if (domain.rows > 1) rows_at_once = repeats_for(loads * packs);

  // A narrow block has more rows. So it leaves fewer parts, and reads a transposed array in runs.
  const bool is_transposing = std::ranges::any_of(fusion.arrays, [&](const Fusion::Array& array) {
    return array.strides[0] > 1 && is_streamed(fusion, array);
  });
  const Index narrow = is_transposing && lanes > 1 ? 8 : 16;
  const Domain wanted{divide_up(domain.rows, rows_at_once), divide_up(packs_in_a_row, packs),
                      domain.groups};
  block = has_whole_rows ? block_for_whole_rows(wanted)
                         : block_for(wanted, has_totals || is_transposing ? narrow : kBlockThreads);
  tiles.columns = divide_up(wanted.columns, block.x);
  tiles.groups = divide_up(domain.groups, block.z);

  // More rounds spread the cost of what a thread does once, as long as enough blocks are left.
  const Index all_rounds = divide_up(wanted.rows, block.y);
  const Index most_rounds = kFloatRun / rows_at_once;
  const Index enough_blocks = has_totals ? 256 : 16384;
  Index rounds = all_rounds * tiles.columns * tiles.groups / enough_blocks;
  if (has_totals)
    rounds = all_rounds <= most_rounds ? all_rounds : std::max(rounds, most_rounds / 4);
  tiles.rows = divide_up(all_rounds, std::clamp<Index>(rounds, 1, most_rounds));
  tile_rows = divide_up(all_rounds, tiles.rows) * rows_at_once * block.y;
}

}  // namespace lockstep::cuda
