// Domains that are too large to run or to allocate: their geometry, and one block of them.
#include <sys/mman.h>

#include <boost/test/unit_test.hpp>
#include <memory>

#include "emulator.h"
#include "kernels/elementwise.h"

namespace lockstep::cuda {
namespace {

constexpr std::array kSkeletons{Skeleton::Map, Skeleton::ReduceRows, Skeleton::ReduceColumns};
constexpr Index kPast32Bits = Index{1} << 32;

struct Reach {
  Index least = 0;
  Index last_row = -1;
  Index last_column = -1;
};

// Touches no array, and notes how far the indices go.
template <Skeleton Over>
struct Scout : ReductionKernel<Over> {
  Reach* reach;

  auto operator()(Index row) const {
    return [this, row]<int N>(Lanes<N> lanes) {
      reach->least = std::min({reach->least, row, lanes.column});
      reach->last_row = std::max(reach->last_row, row);
      reach->last_column = std::max(reach->last_column, lanes.column + N - 1);
      return std::array{Pack<N>(0)};
    };
  }

  void finish(Index /*group*/, Index /*column*/, const std::array<double, 1>& /*totals*/) const {}
};

// Each axis is just over a multiple of the grid, so its end falls to the first block.
template <Skeleton Over>
void expect_to_reach_the_end(Domain domain) {
  Reach reach;
  Emulator{.budget = {32768, 32768}, .first_block_only = true}.run(Scout<Over>{.reach = &reach},
                                                                   domain);
  BOOST_TEST(reach.least == 0);
  BOOST_TEST(reach.last_row == domain.groups * domain.rows - 1);
  BOOST_TEST(reach.last_column == domain.columns - 1);
}

// Only the pages that are touched take up memory.
std::shared_ptr<float[]> reserve_floats(Index count) {
  const std::size_t bytes = count * sizeof(float);
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  BOOST_REQUIRE(address != MAP_FAILED);
  return {static_cast<float*>(address), [bytes](float* floats) { munmap(floats, bytes); }};
}

Index count_of(Extents extents) { return Index{extents.x} * extents.y * extents.z; }

}  // namespace

BOOST_AUTO_TEST_CASE(indices_pass_32_bits) {
  for (const Domain domain : {Domain{kPast32Bits + 1, 3}, Domain{1, 4 * kPast32Bits + 3},
                              Domain{1, 3, kPast32Bits + 1}}) {
    expect_to_reach_the_end<Skeleton::Map>(domain);
    expect_to_reach_the_end<Skeleton::ReduceRows>(domain);
    expect_to_reach_the_end<Skeleton::ReduceColumns>(domain);
  }
}

BOOST_AUTO_TEST_CASE(addresses_pass_two_billion_elements) {
  constexpr Index kRows = (Index{1} << 29) + 1;
  constexpr Index kLast = 4 * kRows - 1;
  const auto array = reserve_floats(kLast + 1);
  array[kLast] = 3;
  Elementwise square{.function = Function::Multiply,
                     .arrays = {.operands = {array.get(), array.get()},
                                .result = array.get(),
                                .rows = {.axes = 1, .column_strides = {1, 1, 0, 1}}}};
  square.arrays.rows.strides[0] = {4, 4, 0, 4};
  Emulator{.first_block_only = true}.run(square, {kRows, 4});
  BOOST_TEST(array[kLast] == 9);
}

BOOST_AUTO_TEST_CASE(every_geometry_is_within_the_limits_of_cuda) {
  const std::vector<Index> sizes{1, 3, 9, 33, 65, 257, 1025, 65537, 1 << 24, Shape::kMaxCount};
  for (const Skeleton skeleton : kSkeletons) {
    for (const Index rows : sizes) {
      for (const Index columns : sizes) {
        for (const Index groups : sizes) {
          if (rows > Shape::kMaxCount / columns / groups) continue;
          const Geometry geometry = plan_geometry(skeleton, {rows, columns, groups}, 4, {});
          BOOST_TEST_INFO_SCOPE(groups << " groups of " << rows << "x" << columns);
          BOOST_TEST(within_limits(geometry.shape));
          BOOST_TEST((geometry.parts.rows == 0 || within_limits(geometry.parts_shape)));
          BOOST_TEST(geometry.parts.rows * geometry.parts.columns * groups <= 1 << 20);
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(large_domains_of_any_form_fill_a_gpu) {
  constexpr Index kMillions = 1 << 22;
  for (const Skeleton skeleton : kSkeletons) {
    for (const Domain domain :
         {Domain{1, 4 * kMillions}, Domain{kMillions, 3}, Domain{kMillions, 24},
          Domain{kMillions, 144}, Domain{kMillions, 2048}, Domain{1, 10, kMillions},
          Domain{49, 2048, 256}, Domain{1, 1000, 65536}}) {
      const auto [grid, block] = plan_geometry(skeleton, domain, 4, {}).shape;
      BOOST_TEST_INFO_SCOPE(domain.groups << " groups of " << domain.rows << "x" << domain.columns);
      BOOST_TEST(count_of(grid) >= 512);
      BOOST_TEST(count_of(block) >= 128);
    }
  }
}

// A segmentation's softmax, and a transformer's layer norm.
BOOST_AUTO_TEST_CASE(many_short_groups_take_one_launch_that_keeps_its_threads_busy) {
  for (const auto& [domain, lanes] : {std::pair{Domain{1, 21, 1 << 20}, kPackFloats},
                                      {Domain{1, 768, 6304}, kPackFloats},
                                      {Domain{1, 768, 6304}, kWidePack}}) {
    const Geometry geometry = plan_geometry(Skeleton::ReduceColumns, domain, lanes, {});
    const auto [grid, block] = geometry.shape;
    BOOST_TEST_INFO_SCOPE(domain.groups << " groups of " << domain.columns << ", by " << lanes);
    BOOST_TEST(geometry.parts_shape.empty());
    BOOST_TEST(count_of(block) >= 224);
    BOOST_TEST(count_of(grid) >= 2 * 132);  // An H100 has that many multiprocessors.
    BOOST_TEST(divide_up(domain.columns, lanes) % block.x == 0);
    BOOST_TEST(Index{block.x} * lanes >= std::min<Index>(domain.columns, 32));
  }
}

}  // namespace lockstep::cuda
