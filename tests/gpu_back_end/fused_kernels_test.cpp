// When fused kernels are compiled, and nests too large to run. unit/device checks their results.
#include "device/cuda/fusion/geometry.h"
#include "device/gpu_backend.h"
#include "gpu_back_end/simulated_gpu.h"
#include "support/files.h"

namespace lockstep::cuda {
namespace {

// y = function(x), where the rows of x are `pitch` apart.
Fusion map_of(Function function, TypedPointer x, Index pitch, TypedPointer y, Domain domain) {
  Fusion fusion{.extents = {domain.columns, domain.rows},
                .arrays = {{x, {1, pitch}}, {y, {1, domain.columns}}}};
  const int loaded = fusion.add({.kind = Instruction::Load, .array = 0});
  const int result = fusion.add({Instruction::Apply, {loaded, loaded}, function});
  fusion.add({.kind = Instruction::Store, .operands = {result}, .array = 1});
  return fusion;
}

// A process compiles a kernel only once, so each test takes a function of its own.
struct FusedKernelsFixture : SimulatedGpu {
  test::Scratch scratch;
  ScopedVariable cache{"LOCKSTEP_CACHE_DIR", scratch.path().c_str()};
  std::unique_ptr<Device> device = load_gpu_backend().open(gpu.id());
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(fused_kernels, FusedKernelsFixture)

BOOST_AUTO_TEST_CASE(other_sizes_and_devices_compile_nothing_but_other_types_do) {
  auto* const x = uninitialised<float>(1);
  const auto plan = [&](Device& on, TypedPointer array, Domain domain) {
    on.plan(map_of(Function::Tanh, array, domain.columns, array, domain));
    return control.compilations;
  };
  for (const Index rows : {100, 101, 4097, 1 << 20}) BOOST_TEST(plan(*device, x, {rows, 768}) == 1);
  BOOST_TEST(plan(*device, x, {100, 3072}) == 1);
  BOOST_TEST(plan(*load_gpu_backend().open(0), x, {100, 768}) == 1);
  BOOST_TEST(plan(*device, {x, DataType::BFloat16}, {100, 768}) == 2);
  BOOST_TEST(plan(*device, x + 1, {100, 768}) == 3);
}

BOOST_AUTO_TEST_CASE(a_failed_compilation_names_the_remedy_and_is_tried_again) {
  auto* const x = uninitialised<float>(1);
  const Fusion fusion = map_of(Function::Log, x, 1, x, {1, 1});
  control.failing_call = "nvrtcCompileProgram";
  test::expect_error([&] { device->plan(fusion); }, {"NVRTC", "`fuse: false`"});
  BOOST_TEST(static_cast<bool>(device->plan(fusion)));
}

// Only the pages that are touched take up memory.
BOOST_AUTO_TEST_CASE(offsets_pass_32_bits) {
  constexpr Index kPitch = (Index{1} << 32) + 4;
  auto* const x = uninitialised<float>(kPitch + 1);
  auto* const y = uninitialised<float>(2);
  const auto own = device->make_stream(Priority::Normal);
  const std::array<float, 2> numbers{3, 5};
  for (const int row : {0, 1}) own->copy(x + row * kPitch, &numbers[row], sizeof(float));
  device->plan(map_of(Function::Multiply, x, kPitch, y, {2, 1}))->enqueue(*own, nullptr);
  own->synchronize();
  BOOST_TEST(download(y, 2) == (std::vector<float>{9, 25}));
}

BOOST_AUTO_TEST_CASE(tiles_cover_any_nest_within_the_limits_of_cuda) {
  const std::vector<Index> sizes{1, 3, 8, 33, 257, 768, 8191, 65537, 1 << 24};
  for (const auto kind :
       {Instruction::Store, Instruction::ReduceRows, Instruction::ReduceColumns}) {
    for (const Index rows : sizes) {
      for (const Index columns : sizes) {
        for (const Index groups : sizes) {
          if (rows > (Index{1} << 36) / columns / groups ||
              (kind == Instruction::ReduceColumns && columns > Fusion::kMostReducedColumns))
            continue;
          const FusionGeometry geometry(
              {.extents = {columns, rows, groups},
               .arrays = {{{}, {1, columns, rows * columns}}},
               .instructions = {{.kind = Instruction::Load, .array = 0}, {.kind = kind}}});
          const auto [x, y, z] = geometry.block;
          BOOST_TEST_INFO_SCOPE(groups << " groups of " << rows << "x" << columns);
          BOOST_TEST((geometry.blocks() < Index{1} << 31 && x * y * z <= kBlockThreads && z <= 64));
          BOOST_TEST((geometry.tiles.columns * x * geometry.packs * geometry.lanes >= columns &&
                      geometry.tiles.rows * geometry.tile_rows >= rows &&
                      geometry.tiles.groups * z >= groups));
          BOOST_TEST(geometry.tile_rows <= kFloatRun * y);
        }
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::cuda
