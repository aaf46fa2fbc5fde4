// The launches that run a kernel over its domain, for a GPU or the emulator to carry out.
#pragma once

#include "device/cuda/skeletons.h"

namespace lockstep::cuda {

template <class Kernel>
class Launches {
 public:
  Launches(const Kernel& kernel, Domain domain, GridBudget budget = {})
      : kernel_(kernel),
        geometry_(plan_geometry(Kernel::kSkeleton, domain, kLanesOf<Kernel>, budget)) {}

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
  void issue([[maybe_unused]] void* workspace, Launch launch) const {
    if (geometry_.shape.empty()) return;
    if constexpr (Kernel::kSkeleton == Skeleton::Map) {
      launch(map<Kernel>, geometry_.shape, kernel_, geometry_.domain);
    } else {
      const Parts<Kernel> parts{static_cast<typename Kernel::Totals*>(workspace), geometry_.parts};
      if constexpr (Kernel::kSkeleton == Skeleton::ReduceRows) {
        launch(reduce_rows<Kernel>, geometry_.shape, kernel_, geometry_.domain, parts);
      } else {
        launch(reduce_columns<Kernel>, geometry_.shape, kernel_, geometry_.domain, parts);
      }
      if (geometry_.parts_shape.empty()) return;
      launch(finish_parts<Kernel>, geometry_.parts_shape, kernel_, parts);
    }
  }

 private:
  Kernel kernel_;
  Geometry geometry_;
};

}  // namespace lockstep::cuda
