#include "device/cuda/cached_attention.h"

#include <algorithm>
#include <numbers>
#include <string>

#include "device/cuda/cached_attention_mma.cuh"
#include "device/cuda/cached_attention_scalar.cuh"
#include "device/cuda/launch.cuh"
#include "lockstep/error.h"

namespace lockstep::cuda {
namespace {

using namespace attention;

constexpr Index kMostParts = 64;
constexpr Index kWantedBlocks = 1024;

// The grid is tokens x groups.
__global__ void append_to_cache(const __grid_constant__ Step step) {
  const Index token = blockIdx.x, group = blockIdx.y;
  const Index from = (token * step.groups + group) * step.head_size + threadIdx.x;
  const float key = step.key[from], value = step.value[from];
  const auto row = static_cast<Index>(step.rows[token]);
  if (row < 0) return;
  step.keys_of(group).set(row * step.head_size + threadIdx.x, key);
  step.values_of(group).set(row * step.head_size + threadIdx.x, value);
}

// The grid is tokens x heads.
__global__ void merge_attended_parts(const __grid_constant__ Step step) {
  const int parts = step.tile_of(blockIdx.x).parts;
  if (parts == 1) return;
  const Index head = blockIdx.x * step.heads + blockIdx.y;
  const auto [normalizer, sum] = merged(parts, [&](int part) -> PartialOutput {
    const Index place = head * step.most_parts + part;
    return {step.part_normalizers[place], step.part_sums[place * step.head_size + threadIdx.x]};
  });
  step.output.set(head * step.head_size + threadIdx.x, sum / normalizer.total);
}

using AttentionKernel = void (*)(Step);

// Null unless the problem suits tensor cores, and the code that the GPU runs is for Ampere or
// later.
template <class Half>
AttentionKernel mma_kernel(const CachedAttention& problem) {
  constexpr int kAmpere = 80;
  // A 16-bit output shows that the precision allows rounding the query.
  const DataType type = problem.query.is_half() ? problem.query.type : problem.output.type;
  if (type != kTypeOf<Half> || problem.cache.type != type) return nullptr;
  if (problem.head_size != 64 && problem.head_size != 128) return nullptr;
  if (!Elements<float, kWidePack>::aligned(problem.query.floats())) return nullptr;
  const AttentionKernel kernel = problem.head_size == 64 ? attend_on_tensor_cores<Half, 64>
                                                         : attend_on_tensor_cores<Half, 128>;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load the attention kernel");
  return attributes.ptxVersion >= kAmpere ? kernel : nullptr;
}

AttentionKernel scalar_kernel(const CachedAttention& problem) {
  if (problem.head_size % kWidePack != 0) return attend_in_floats<AnyType>;
  if (problem.cache.type == DataType::BFloat16) return attend_in_floats<BFloat16>;
  return problem.cache.is_half() ? attend_in_floats<Float16> : attend_in_floats<float>;
}

class CachedAttentionRoutine final : public Routine {
 public:
  explicit CachedAttentionRoutine(const CachedAttention& problem) : step_{problem} {
    const AttentionKernel mma = problem.cache.type == DataType::BFloat16
                                    ? mma_kernel<BFloat16>(problem)
                                    : mma_kernel<Float16>(problem);
    kernel_ = mma != nullptr ? mma : scalar_kernel(problem);
    step_.scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(problem.head_size));
    step_.group_size = problem.heads / problem.groups;
    step_.block_heads = std::min(step_.group_size, mma != nullptr ? kMmaQueries : kScalarQueries);
    step_.blocks_per_group = divide_up(step_.group_size, step_.block_heads);
    step_.tile_tokens = mma != nullptr ? kMmaQueries / step_.block_heads : 1;
    const Index blocks = problem.tokens * problem.groups * step_.blocks_per_group;
    const Index keys = problem.window > 0 ? problem.window : problem.capacity;
    step_.most_parts = std::min({divide_up(kWantedBlocks, std::max<Index>(blocks, 1)),
                                 divide_up(keys, kLeastKeysOfPart), kMostParts});
  }

  Index workspace_bytes() const override {
    return parts() * (sizeof(Normalizer) + step_.head_size * sizeof(float));
  }

  void enqueue(Stream& stream, void* workspace) override {
    if (step_.tokens == 0) return;
    step_.part_normalizers = static_cast<Normalizer*>(workspace);
    step_.part_sums = reinterpret_cast<float*>(step_.part_normalizers + parts());
    const Extents head = extents(step_.head_size);
    launch(append_to_cache, {extents(step_.tokens, step_.groups), head}, stream, step_);
    const Extents grid =
        extents(step_.tokens, step_.groups * step_.blocks_per_group, step_.most_parts);
    launch(kernel_, {grid, extents(kThreads)}, stream, step_);
    if (parts() > 0)
      launch(merge_attended_parts, {extents(step_.tokens, step_.heads), head}, stream, step_);
  }

 private:
  // In the workspace.
  Index parts() const {
    return step_.most_parts > 1 ? step_.tokens * step_.heads * step_.most_parts : 0;
  }

  AttentionKernel kernel_;
  Step step_;
};

}  // namespace

std::unique_ptr<Routine> plan_cached_attention(const CachedAttention& problem) {
  if (problem.head_size > kLargestHead) {
    throw Error("a GPU generates with a head size of up to " + std::to_string(kLargestHead) +
                ", but this one is " + std::to_string(problem.head_size) + ". Use the CPU.");
  }
  return std::make_unique<CachedAttentionRoutine>(problem);
}

}  // namespace lockstep::cuda
