#include "device/cuda/fusion/totals.h"

#include "device/cuda/launch.cuh"
#include "device/cuda/skeletons.h"
#include "device/fusion.h"

namespace lockstep::cuda {
namespace {

struct TotalArrays {
  struct Array {
    Reduction reduction;
    float* start;
    std::array<Index, Fusion::kMostAxes - 1> strides;  // Of the columns, and then of the groups.
  };

  int group_axes = 0;
  std::array<Divisor, Fusion::kMostAxes - 2> extents;
  std::array<Array, Fusion::kMostArrays> arrays;
};

template <class Combination>
struct WriteTotal : ReductionKernel<Skeleton::ReduceRows, 1, Combination> {
  const TotalArrays& all;
  const TotalArrays::Array& array;

  __device__ void finish(Index group, Index column, const std::array<double, 1>& total) const {
    Index offset = column * array.strides[0];
    for (int axis = 0; axis < all.group_axes; ++axis)
      offset += all.extents[axis].split(group) * array.strides[1 + axis];
    array.start[offset] = static_cast<float>(total[0]);
  }
};

// Each ReduceRows has one row of the grid's blocks.
__global__ void __launch_bounds__(kBlockThreads)
    finish_fused_totals(const __grid_constant__ TotalArrays all, std::array<double, 1>* workspace,
                        Domain parts) {
  const TotalArrays::Array& array = all.arrays[blockIdx.y];
  auto* const own = workspace + blockIdx.y * parts.groups * parts.rows * parts.columns;
  if (array.reduction == Reduction::Sum) {
    merge_parts(WriteTotal<Sum>{{}, all, array}, {own, parts});
  } else {
    merge_parts(WriteTotal<Largest>{{}, all, array}, {own, parts});
  }
}

class TotalsRoutine final : public Routine {
 public:
  TotalsRoutine(const Fusion& fusion, Domain parts)
      : parts_(parts), shape_(shape_for_parts(parts)) {
    const int first_axis = 1 + fusion.row_axes;
    for (int axis = first_axis; axis < std::ssize(fusion.extents); ++axis)
      totals_.extents[totals_.group_axes++] = Divisor(fusion.extents[axis]);
    shape_.grid.y = 0;
    for (const Instruction& step : fusion.instructions) {
      if (step.kind != Instruction::ReduceRows) continue;
      const auto& [start, strides] = fusion.arrays[step.array];
      TotalArrays::Array& array = totals_.arrays[shape_.grid.y++];
      array = {step.reduction, start.floats(), {strides[0]}};
      std::copy(strides.begin() + first_axis, strides.end(), array.strides.begin() + 1);
    }
  }

  Index workspace_bytes() const override {
    return shape_.grid.y * parts_.groups * parts_.rows * parts_.columns * Index{sizeof(double)};
  }

  void enqueue(Stream& stream, void* workspace) override {
    launch(finish_fused_totals, shape_, stream, totals_,
           static_cast<std::array<double, 1>*>(workspace), parts_);
  }

 private:
  TotalArrays totals_{};
  Domain parts_;
  LaunchShape shape_;
};

}  // namespace

std::unique_ptr<Routine> plan_totals(const Fusion& fusion, Domain parts) {
  return std::make_unique<TotalsRoutine>(fusion, parts);
}

}  // namespace lockstep::cuda
