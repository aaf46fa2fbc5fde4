// The launches that run a kernel over its domain.
#pragma once

#include "device/cuda/launch.cuh"
#include "device/cuda/skeletons.h"

namespace lockstep::cuda {

template <class Kernel, class Form = AnyType>
class KernelRoutine final : public Routine {
 public:
  KernelRoutine(const Kernel& kernel, Domain domain, GridBudget budget = {})
      : kernel_(kernel),
        geometry_(plan_geometry(Kernel::kSkeleton, domain, kColumnsPerCall, budget)) {}

  Index workspace_bytes() const override {
    if constexpr (Kernel::kSkeleton == Skeleton::Map || Kernel::kSkeleton == Skeleton::Sweep) {
      return 0;
    } else {
      const auto& [parts, columns, groups] = geometry_.parts;
      return groups * parts * columns * Index{sizeof(typename Kernel::Totals)};
    }
  }

  void enqueue(Stream& stream, [[maybe_unused]] void* workspace) override {
    const auto& [domain, shape, parts_domain, parts_shape] = geometry_;
    if (shape.empty()) return;
    if constexpr (Kernel::kSkeleton == Skeleton::Map && kIsTyped<Form>) {
      launch(typed_map<Kernel, Form>, shape, stream, kernel_, domain);
    } else if constexpr (Kernel::kSkeleton == Skeleton::Map) {
      launch(map<Kernel, kLanesOf<Kernel, Form>>, shape, stream, kernel_, domain);
    } else if constexpr (Kernel::kSkeleton == Skeleton::Sweep) {
      launch(sweep_rows<Kernel>, shape, stream, kernel_, domain);
    } else {
      const Parts<Kernel> parts{static_cast<typename Kernel::Totals*>(workspace), parts_domain};
      if constexpr (Kernel::kSkeleton == Skeleton::ReduceRows) {
        launch(reduce_rows<Kernel, Form>, shape, stream, kernel_, domain, parts);
      } else {
        launch(reduce_columns<Kernel, Form>, shape, stream, kernel_, domain, parts);
      }
      if (!parts_shape.empty()) launch(finish_parts<Kernel>, parts_shape, stream, kernel_, parts);
    }
  }

 private:
  static constexpr int kColumnsPerCall =
      kLanesOf<Kernel, Form> * (kIsTyped<Form> ? kPacksPerCall<Kernel> : 1);

  Kernel kernel_;
  Geometry geometry_;
};

// Takes the kernel's typed form, if it has one that fits the call.
template <class Kernel>
std::unique_ptr<Routine> plan_routine(const Kernel& kernel, Domain domain, GridBudget budget = {}) {
  const auto plan = [&]<class Form>(Form /*tag*/) -> std::unique_ptr<Routine> {
    return std::make_unique<KernelRoutine<Kernel, Form>>(kernel, domain, budget);
  };
  if constexpr (HasTypedForms<Kernel>) {
    const std::optional<DataType> type = typed_form_for(kernel, domain);
    if (type == DataType::Float32) return plan(float());
    if (type == DataType::BFloat16) return plan(BFloat16());
    if (type == DataType::Float16) return plan(Float16());
  }
  return plan(AnyType());
}

}  // namespace lockstep::cuda
