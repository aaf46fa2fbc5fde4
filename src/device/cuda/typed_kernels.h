// The hand-written kernels that move many bytes. Each is also compiled once for each type, for
// calls whose rows are aligned, so that it tests neither as it runs.
#pragma once

#include <optional>

#include "device/cuda/geometry.h"
#include "kernels/kernel.h"

namespace lockstep::cuda {

// Each of these calls `visit(array, pitch)` for all that the kernel loads or stores in packs.
LOCKSTEP_HOST_DEVICE void visit_arrays(ChannelMoments& kernel, auto visit) {
  visit(kernel.x, kernel.channels);
}

template <Skeleton Over, class Combination>
LOCKSTEP_HOST_DEVICE void visit_arrays(Reduce<Over, Combination>& kernel, auto visit) {
  visit(kernel.operand, kernel.rows.strides[0][0]);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(MakeMask& kernel, auto visit) {
  visit(kernel.x, kernel.columns);
  visit(kernel.mask, kernel.columns);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(ApplyMask& kernel, auto visit) {
  visit(kernel.mask, kernel.columns);
  visit(kernel.x, kernel.columns);
  visit(kernel.result, kernel.columns);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(PoolWindows<2>& kernel, auto visit) {
  visit(kernel.x, kernel.geometry.channels);
  visit(kernel.y, kernel.geometry.channels);
  visit(kernel.winners.taps, kernel.geometry.channels);
  visit(kernel.winners.positions, kernel.geometry.channels);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(PoolGradient<2>& kernel, auto visit) {
  visit(kernel.y_gradient, kernel.geometry.channels);
  visit(kernel.x_gradient, kernel.geometry.channels);
  visit(kernel.winners.taps, kernel.geometry.channels);
  visit(kernel.winners.positions, kernel.geometry.channels);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(TiledPoolGradient& kernel, auto visit) {
  visit(kernel.y_gradient, kernel.geometry.channels);
  visit(kernel.x_gradient, kernel.geometry.channels);
  visit(kernel.taps, kernel.geometry.channels);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(LogLikelihood& kernel, auto visit) {
  visit(kernel.rows.scores, kernel.rows.classes);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(SoftmaxParts& kernel, auto visit) {
  visit(kernel.scores, kernel.pitch);
  visit(kernel.maxima, kernel.parts);
  visit(kernel.totals, kernel.parts);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(LogLikelihoodGradient& kernel, auto visit) {
  visit(kernel.rows.scores, kernel.rows.classes);
  visit(kernel.result, kernel.rows.classes);
}

LOCKSTEP_HOST_DEVICE void visit_arrays(UpdateWeights& kernel, auto visit) {
  visit(kernel.weights, kParameterBlock);
  visit(kernel.gradients, kParameterBlock);
  visit(kernel.history, kParameterBlock);
  visit(kernel.second_history, kParameterBlock);
  visit(kernel.half_weights, kParameterBlock);
}

template <class Kernel>
concept HasTypedForms = requires(Kernel& kernel) { visit_arrays(kernel, nullptr); };

// Such a kernel's typed form takes only one axis of rows. A loop over more would index the kernel's
// members at run time, and so move them from registers to the stack.
template <class Kernel>
concept HasStridedRows = requires(Kernel& kernel) { kernel.rows.axes; };

// The columns of a typed form's pack: 16 bytes of the kernel's largest arrays.
template <class Kernel>
LOCKSTEP_HOST_DEVICE constexpr int typed_lanes(DataType type) {
  return is_half(type) && !std::is_same_v<Kernel, UpdateWeights> ? kWidePack : kPackFloats;
}

// The packs that one call of a typed map works on, so that as many loads are in flight. It is 1 for
// a kernel that makes several loads of its own before it uses one.
template <class Kernel>
inline constexpr int kPacksPerCall = Kernel::kSkeleton == Skeleton::Map ? kLoadsInFlight : 1;
template <>
inline constexpr int kPacksPerCall<MakeMask> = 1;
template <>
inline constexpr int kPacksPerCall<SoftmaxParts> = 1;

// The blocks of a typed map that a multiprocessor has registers for. More of them hide a kernel's
// arithmetic behind each other's loads. But most would then spill, or wait for each load.
template <class Kernel>
inline constexpr int kResidentBlocks = 2;
template <>
inline constexpr int kResidentBlocks<SoftmaxParts> = 4;

// Returns the type of all of a call's TypedPointers, if the typed form for it can run the call.
template <class Kernel>
std::optional<DataType> typed_form_for(Kernel kernel, Domain domain) {
  if constexpr (HasStridedRows<Kernel>) {
    if (kernel.rows.axes > 1) return std::nullopt;
  }
  std::optional<DataType> type;
  bool has_one_type = true;
  Index offsets = domain.columns;  // In elements. Only the low bits matter.
  visit_arrays(kernel, [&]<class Array>(const Array& array, Index pitch) {
    offsets |= pitch;
    if constexpr (std::is_same_v<Array, TypedPointer>) {
      has_one_type = has_one_type && array.type == type.value_or(array.type);
      type = array.type;
      offsets |= reinterpret_cast<std::intptr_t>(array.address) / size_of(array.type);
    } else {
      offsets |= reinterpret_cast<std::intptr_t>(array) / Index{sizeof *array};
    }
  });
  return type && has_one_type && offsets % typed_lanes<Kernel>(*type) == 0 ? type : std::nullopt;
}

}  // namespace lockstep::cuda
