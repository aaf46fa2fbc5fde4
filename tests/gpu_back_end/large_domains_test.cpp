// Domains that are too large to run or to allocate: their geometry, and one block of them.
#include "device/gpu_backend.h"
#include "gpu_back_end/probes.h"
#include "gpu_back_end/simulated_gpu.h"
#include "kernels/kernel.h"

namespace lockstep::cuda {
namespace {

constexpr std::array kSkeletons{Skeleton::Map, Skeleton::ReduceRows, Skeleton::ReduceColumns};
constexpr Index kPast32Bits = Index{1} << 32;

Index count_of(Extents extents) { return Index{extents.x} * extents.y * extents.z; }

bool within_limits(LaunchShape shape) {
  const auto [grid, block] = shape;
  return count_of(grid) > 0 && grid.x < 1U << 31 && grid.y <= 65535 && grid.z <= 65535 &&
         count_of(block) > 0 && count_of(block) <= kBlockThreads && block.z <= 64;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(large_domains)

// Each axis is just over a multiple of the grid, so its end falls to the first block.
BOOST_FIXTURE_TEST_CASE(indices_pass_32_bits, SimulatedGpu) {
  control.first_block_only = true;
  for (const Domain domain : {Domain{kPast32Bits + 1, 3}, Domain{1, 4 * kPast32Bits + 3},
                              Domain{1, 3, kPast32Bits + 1}}) {
    for (const Skeleton skeleton : kSkeletons) {
      Reach* const flags = upload(std::vector<Reach>(1));
      const Probe probe = scout(skeleton, flags, domain, {32768, 32768});
      // The second launch reads the parts of all blocks.
      const Buffer parts = allocate(gpu, probe->workspace_bytes(), Memory::Device);
      stream->clear(parts.get(), probe->workspace_bytes());
      probe->enqueue(*stream, parts.get());
      const Reach reach = download(flags, 1)[0];
      BOOST_TEST((reach.last_row == 1 && reach.last_column == 1 && reach.outside == 0));
    }
  }
}

BOOST_FIXTURE_TEST_CASE(addresses_pass_two_billion_elements, SimulatedGpu) {
  constexpr Index kRows = (Index{1} << 29) + 1;
  constexpr Index kLast = 4 * kRows - 1;
  const auto device = load_gpu_backend().open(gpu.id());
  // Only the pages that are touched take up memory. Each row repeats the first of `x`.
  auto* const array = uninitialised<float>(kLast + 1);
  const float* const x = upload<float>({1, 2, 3, 4});
  Elementwise square{.function = Function::Multiply,
                     .operands = {x, x},
                     .result = array,
                     .rows = {.axes = 1, .column_strides = {1, 1, 0, 1}}};
  square.rows.strides[0] = {0, 0, 0, 4};
  control.first_block_only = true;
  const auto own = device->make_stream(Priority::Normal);
  device->plan(KernelCall{square, {kRows, 4}})->enqueue(*own, nullptr);
  own->synchronize();
  BOOST_TEST(download(array + kLast, 1)[0] == 16);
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
      // A sum over rows is fastest as one wave of blocks, which is 264 on an H100.
      const bool is_one_wave = count_of(grid) >= 240 && count_of(grid) <= 264;
      BOOST_TEST((skeleton == Skeleton::ReduceRows ? is_one_wave : count_of(grid) >= 512));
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

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::cuda
