// The launches that run a kernel over its domain.
#pragma once

#include "device/cuda/cuda_streams.h"
#include "device/cuda/skeletons.h"
#include "device/cuda/wide_packs.h"

namespace lockstep::cuda {

template <class Function, class... Arguments>
void launch(Function* function, LaunchShape shape, Stream& stream, const Arguments&... arguments) {
  const auto [grid, block] = shape;
  cudaLaunchConfig_t config{};
  config.gridDim = {grid.x, grid.y, grid.z};
  config.blockDim = {block.x, block.y, block.z};
  config.stream = select(stream);
  check(cudaLaunchKernelEx(&config, function, arguments...), "launch a kernel");
}

template <class Kernel>
class KernelRoutine final : public Routine {
 public:
  KernelRoutine(const Kernel& kernel, Domain domain, GridBudget budget = {})
      : kernel_(kernel),
        lanes_(lanes_for(kernel, domain)),
        geometry_(plan_geometry(Kernel::kSkeleton, domain, lanes_, budget)) {}

  Index workspace_bytes() const override {
    if constexpr (Kernel::kSkeleton == Skeleton::Map) {
      return 0;
    } else {
      const auto& [parts, columns, groups] = geometry_.parts;
      return groups * parts * columns * Index{sizeof(typename Kernel::Totals)};
    }
  }

  void enqueue(Stream& stream, void* workspace) override {
    if (geometry_.shape.empty()) return;
    if constexpr (HasWidePacks<Kernel>) {
      if (lanes_ == kWidePack) return enqueue_for<kWidePack>(stream, workspace);
    }
    enqueue_for<kLanesOf<Kernel>>(stream, workspace);
  }

 private:
  template <int N>
  void enqueue_for(Stream& stream, [[maybe_unused]] void* workspace) const {
    if constexpr (Kernel::kSkeleton == Skeleton::Map) {
      launch(map<Kernel, N>, geometry_.shape, stream, kernel_, geometry_.domain);
    } else {
      const Parts<Kernel> parts{static_cast<typename Kernel::Totals*>(workspace), geometry_.parts};
      if constexpr (Kernel::kSkeleton == Skeleton::ReduceRows) {
        launch(reduce_rows<Kernel, N>, geometry_.shape, stream, kernel_, geometry_.domain, parts);
      } else {
        launch(reduce_columns<Kernel, N>, geometry_.shape, stream, kernel_, geometry_.domain,
               parts);
      }
      if (geometry_.parts_shape.empty()) return;
      launch(finish_parts<Kernel>, geometry_.parts_shape, stream, kernel_, parts);
    }
  }

  Kernel kernel_;
  int lanes_;
  Geometry geometry_;
};

}  // namespace lockstep::cuda
