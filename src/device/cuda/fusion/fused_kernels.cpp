#include "device/cuda/fusion/fused_kernels.h"

#include "device/cuda/fusion/compiler.h"
#include "device/cuda/fusion/totals.h"

namespace lockstep::cuda {
namespace {

struct FusedLaunch {
  const LoadedKernel* kernel;
  FusionGeometry geometry;
  std::vector<std::uint64_t> arguments;
};

struct FusionRoutine final : Routine {
  Index workspace_bytes() const override { return totals ? totals->workspace_bytes() : 0; }

  void enqueue(Stream& stream, void* workspace) override {
    for (auto& [kernel, geometry, arguments] : launches) {
      arguments.front() = reinterpret_cast<std::uintptr_t>(workspace);
      kernel->launch(geometry.blocks(), geometry.block, stream, arguments);
    }
    if (totals) totals->enqueue(stream, workspace);
  }

  std::vector<FusedLaunch> launches;
  std::unique_ptr<Routine> totals;  // Null if the kernel finishes them, or has none.
};

Fusion columns_of(Fusion fusion, Span columns) {
  fusion.extents[0] = columns.end - columns.first;
  for (auto& [start, strides] : fusion.arrays) start = start + columns.first * strides[0];
  return fusion;
}

// The fusions that run in turn in place of this one. Nearly always, that is the fusion itself.
std::vector<Fusion> stages_of(Fusion fusion) {
  const bool has_totals = fusion.has(Instruction::ReduceRows);
  // Threads unroll over rows, so a lone row is better seen as one of all groups' rows.
  if (!has_totals && fusion.count(1) == fusion.count(1 + fusion.row_axes))
    fusion.row_axes = static_cast<int>(fusion.extents.size()) - 1;
  // The pitch of a flat array means nothing, and must not narrow its accesses.
  if (fusion.count(1) == 1) {
    for (auto& [start, strides] : fusion.arrays) std::fill(strides.begin() + 1, strides.end(), 0);
  }
  if (has_totals || fusion.has(Instruction::ReduceColumns) || is_small(fusion)) return {fusion};

  // A few odd columns at the end of long rows should not cost all others their packs.
  constexpr Index kLongRow = 1024;
  const Index even = fusion.columns() - fusion.columns() % widest_pack(fusion);
  if (even == fusion.columns() || even < kLongRow) return {fusion};
  return {columns_of(fusion, {0, even}), columns_of(fusion, {even, fusion.columns()})};
}

}  // namespace

std::unique_ptr<Routine> FusedKernels::plan(const Fusion& fusion) {
  auto routine = std::make_unique<FusionRoutine>();
  for (const Fusion& stage : stages_of(fusion)) {
    const FusionGeometry geometry(stage);
    auto [source, arguments] = generate_kernel(stage, geometry);
    auto kernel = loaded_.find(source.text);
    if (kernel == loaded_.end())
      kernel = loaded_.try_emplace(source.text, gpu_, cubin_for(source, card_), source.name).first;
    routine->launches.push_back({&kernel->second, geometry, std::move(arguments)});
    if (stage.has(Instruction::ReduceRows) && geometry.parts().rows > 0)
      routine->totals = plan_totals(stage, geometry.parts());
  }
  return routine;
}

}  // namespace lockstep::cuda
