// The launches that run a kernel over its domain, for a GPU or the emulator to carry out.
#pragma once

#include "device/cuda/skeletons.h"
#include "device/cuda/wide_packs.h"

namespace lockstep::cuda {

template <class Kernel>
concept HasWidePacks = requires(const Kernel& kernel) { wants_wide_packs(kernel); };

// The columns that a thread takes at a time.
template <class Kernel>
int lanes_for([[maybe_unused]] const Kernel& kernel, [[maybe_unused]] Domain domain) {
  if constexpr (HasWidePacks<Kernel>) {
    if (domain.columns % kWidePack == 0 && wants_wide_packs(kernel)) return kWidePack;
  }
  return kLanesOf<Kernel>;
}

template <class Kernel>
class Launches {
 public:
  Launches(const Kernel& kernel, Domain domain, GridBudget budget = {})
      : kernel_(kernel),
        lanes_(lanes_for(kernel, domain)),
        geometry_(plan_geometry(Kernel::kSkeleton, domain, lanes_, budget)) {}

  Index workspace_bytes() const {
    if constexpr (Kernel::kSkeleton == Skeleton::Map) {
      return 0;
    } else {
      const auto& [parts, columns, groups] = geometry_.parts;
      return groups * parts * columns * Index{sizeof(typename Kernel::Totals)};
    }
  }

  // Calls `launch(function, shape, arguments...)` for each of them, in order.
  template <class Launch>
  void issue(void* workspace, Launch launch) const {
    if (geometry_.shape.empty()) return;
    if constexpr (HasWidePacks<Kernel>) {
      if (lanes_ == kWidePack) return issue_for<kWidePack>(workspace, launch);
    }
    issue_for<kLanesOf<Kernel>>(workspace, launch);
  }

 private:
  template <int N, class Launch>
  void issue_for([[maybe_unused]] void* workspace, Launch launch) const {
    if constexpr (Kernel::kSkeleton == Skeleton::Map) {
      launch(map<Kernel, N>, geometry_.shape, kernel_, geometry_.domain);
    } else {
      const Parts<Kernel> parts{static_cast<typename Kernel::Totals*>(workspace), geometry_.parts};
      if constexpr (Kernel::kSkeleton == Skeleton::ReduceRows) {
        launch(reduce_rows<Kernel, N>, geometry_.shape, kernel_, geometry_.domain, parts);
      } else {
        launch(reduce_columns<Kernel, N>, geometry_.shape, kernel_, geometry_.domain, parts);
      }
      if (geometry_.parts_shape.empty()) return;
      launch(finish_parts<Kernel>, geometry_.parts_shape, kernel_, parts);
    }
  }

  Kernel kernel_;
  int lanes_;
  Geometry geometry_;
};

}  // namespace lockstep::cuda
