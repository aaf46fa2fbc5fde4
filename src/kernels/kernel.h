// The list of all kernels, which every back end compiles.
#pragma once

#include <variant>

#include "kernels/batch_norm.h"
#include "kernels/cast.h"
#include "kernels/check_indices.h"
#include "kernels/elementwise.h"
#include "kernels/likelihood.h"
#include "kernels/pad.h"
#include "kernels/pooling.h"
#include "kernels/random_fill.h"
#include "kernels/reduce.h"
#include "kernels/relu_bitmask.h"
#include "kernels/roi_pooling.h"
#include "kernels/rotations.h"
#include "kernels/sampling.h"
#include "kernels/space_to_depth.h"
#include "kernels/take.h"
#include "kernels/unpack.h"
#include "kernels/update.h"

namespace lockstep::inline kernels {

// clang-format off
using Kernel = std::variant<
    Elementwise,
    Reduce<Skeleton::ReduceRows, Sum>, Reduce<Skeleton::ReduceRows, Largest>,
    Reduce<Skeleton::ReduceColumns, Sum>, Reduce<Skeleton::ReduceColumns, Largest>,
    ChannelMoments, BatchStatistics,
    MakeMask, ApplyMask,
    LogLikelihood, LogLikelihoodGradient,
    PoolWindows<2>, PoolWindows<3>, PoolGradient<2>, PoolGradient<3>, TiledPoolGradient,
    RandomFill, UnpackImages,
    SoftmaxParts, LogLikelihoodOfParts, PadOrCrop, SpaceToDepth,
    Take, MergePicks, AddPicks,
    RoiPool, RoiPoolGradient,
    CheckIndices, Cast,
    Rotations, RecordTokens, SampleTokens,
    UpdateWeights, AverageWeights, AdjustLossScale>;
// clang-format on

struct KernelCall {
  Kernel kernel;
  Domain domain;
};

}  // namespace lockstep::inline kernels
