#include "gpu_back_end/probes.h"

#include "device/cuda/kernel_routine.cuh"

namespace lockstep::cuda {
namespace {

template <class Base>
struct AddInto : Base {
  const float* x;
  float* y;
  Index columns;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * columns](auto lanes) {
      lanes.store(y + start, lanes.load(y + start) + lanes.load(x + start));
    };
  }
};

template <Skeleton Over, class Combination>
struct TwoTerms : ReductionKernel<Over, 2, Combination> {
  const float* x;
  TwoTotals* results;
  Index columns;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [start = x + row * columns](auto lanes) {
      const auto value = lanes.load(start);
      return std::array{value, value + value};
    };
  }

  LOCKSTEP_HOST_DEVICE void finish(Index group, Index column, const TwoTotals& totals) const {
    auto& result =
        results[Over == Skeleton::ReduceRows ? group * columns + column : group + column];
    for (int term = 0; term < 2; ++term) result[term] += totals[term];
  }
};

template <Skeleton Over>
struct Scout : ReductionKernel<Over> {
  Reach* reach;
  Index rows;
  Index columns;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, row]<int N>(Lanes<N> lanes) {
      if (row == rows - 1) reach->last_row = 1;
      if (lanes.column + N == columns) reach->last_column = 1;
      if (row < 0 || row >= rows || lanes.column < 0 || lanes.column + N > columns)
        reach->outside = 1;
      return std::array{Pack<N>(0)};
    };
  }

  LOCKSTEP_HOST_DEVICE void finish(Index /*group*/, Index /*column*/,
                                   const std::array<double, 1>& /*totals*/) const {}
};

template <class Kernel>
Probe probe_of(const Kernel& kernel, Domain domain, GridBudget budget) {
  return std::make_unique<KernelRoutine<Kernel>>(kernel, domain, budget);
}

template <Skeleton Over>
Probe two_terms_over(bool sums, const float* x, TwoTotals* results, Domain domain,
                     GridBudget budget) {
  return sums ? probe_of(TwoTerms<Over, Sum>{{}, x, results, domain.columns}, domain, budget)
              : probe_of(TwoTerms<Over, Largest>{{}, x, results, domain.columns}, domain, budget);
}

template <Skeleton Over>
Probe scout_over(Reach* reach, Domain domain, GridBudget budget) {
  return probe_of(Scout<Over>{{}, reach, domain.groups * domain.rows, domain.columns}, domain,
                  budget);
}

__global__ void make_mistake(Mistake mistake, float* x) {
  __shared__ float posted[1024];
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (mistake == Mistake::MisalignedPack) {
    const float4 pack = *reinterpret_cast<const float4*>(x + 1);
    x[0] = pack.x + pack.y + pack.z + pack.w;
  }
  if (mistake == Mistake::DivergentBarrier && threadIdx.x < blockDim.x / 2) __syncthreads();
  if (mistake == Mistake::ReadOfNeighbour) x[i] = x[i + 1];
  if (mistake == Mistake::RivalStores) x[0] = static_cast<float>(i);
  if (mistake == Mistake::SameFlag) x[0] = 1;
  if (mistake == Mistake::UnwrittenShared) {
    posted[threadIdx.x] = x[i];
    __syncthreads();
    x[i] = posted[threadIdx.x + 1];
  }
}

__global__ void sleep_a_while(Mistake /*mistake*/, float* /*x*/) { __nanosleep(1); }

}  // namespace

Probe add_into(const float* x, float* y, Domain domain, GridBudget budget, bool takes_packs) {
  return takes_packs ? probe_of(AddInto<MapKernel>{{}, x, y, domain.columns}, domain, budget)
                     : probe_of(AddInto<ScalarMapKernel>{{}, x, y, domain.columns}, domain, budget);
}

Probe two_terms(Skeleton over, bool sums, const float* x, TwoTotals* results, Domain domain,
                GridBudget budget) {
  return over == Skeleton::ReduceRows
             ? two_terms_over<Skeleton::ReduceRows>(sums, x, results, domain, budget)
             : two_terms_over<Skeleton::ReduceColumns>(sums, x, results, domain, budget);
}

Probe scout(Skeleton skeleton, Reach* reach, Domain domain, GridBudget budget) {
  if (skeleton == Skeleton::Map) return scout_over<Skeleton::Map>(reach, domain, budget);
  return skeleton == Skeleton::ReduceRows
             ? scout_over<Skeleton::ReduceRows>(reach, domain, budget)
             : scout_over<Skeleton::ReduceColumns>(reach, domain, budget);
}

void launch_mistake(Mistake mistake, LaunchShape shape, float* x, Stream& stream) {
  launch(mistake == Mistake::UnknownInstruction ? sleep_a_while : make_mistake, shape, stream,
         mistake, x);
}

}  // namespace lockstep::cuda
