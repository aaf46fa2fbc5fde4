// The GPU's launch skeletons. They use no atomics: a sum's order depends on its domain and its
// packs alone.
#pragma once

#include "device/cuda/block.h"
#include "device/cuda/typed_forms.cuh"

namespace lockstep::cuda {

// Without __grid_constant__, a kernel that indexes its own arrays is copied to each thread's stack.
template <class Kernel, int N>
__global__ void __launch_bounds__(kBlockThreads)
    map(const __grid_constant__ Kernel kernel, Domain domain) {
  const GridStrideLoop rows = row_axis().walk();
  const GridStrideLoop packs = column_axis().walk();
  for (Index row = rows.first; row < domain.rows; row += rows.step) {
    const auto function = kernel(row);
    Index column = packs.first * N;
#pragma unroll 1  // Unrolling would divide to count the rounds, and there is usually one.
    for (; column + N <= domain.columns; column += packs.step * N) {
      function(Lanes<N>{column});
    }
    if constexpr (N > 1) {
#pragma unroll 1
      for (; column < domain.columns; ++column) function(Lanes<1>{column});
    }
  }
}

template <class Kernel, class Form>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Kernel>)
    typed_map(const __grid_constant__ Kernel given, Domain domain) {
  const Kernel& kernel = in_form<Form>(given);
  constexpr int N = kLanesOf<Kernel, Form>;
  constexpr int kPacks = kPacksPerCall<Kernel>;
  const Index spacing = divide_up(domain.columns, N * kPacks) * N;
  const GridStrideLoop rows = row_axis().walk();
  const GridStrideLoop packs = column_axis().walk();
  for (Index row = rows.first; row < domain.rows; row += rows.step) {
    const auto function = kernel(row);
#pragma unroll 1
    for (Index column = packs.first * N; column < spacing; column += packs.step * N) {
      if constexpr (kPacks == 1) {
        function(Lanes<N>{column, true});
      } else {
        function(SpreadLanes<N, kPacks>(column, spacing, domain.columns));
      }
    }
  }
}

// The terms of the pack at `column`. Lanes past the end of the row hold the identity.
template <class Kernel, class Form, class Function>
__device__ __forceinline__ auto terms_at(const Function& function, Index column,
                                         [[maybe_unused]] Index columns) {
  constexpr int N = kLanesOf<Kernel, Form>;
  if constexpr (!kIsTyped<Form>) {
    if (column + N > columns) {
      Accumulator<Kernel, N> tail;
      for (int lane = 0; lane < N - 1; ++lane) {
        if (column + lane >= columns) continue;
        const auto terms = function(Lanes<1>{column + lane});
        for (int term = 0; term < Kernel::kTerms; ++term) tail.packs[term][lane] = terms[term][0];
      }
      return tail.packs;
    }
  }
  return function(Lanes<N>{column, kIsTyped<Form>});
}

// A thread's totals: one for each lane of a pack or, if Count is 1, one for them all.
template <class Kernel, class Form, int Count>
struct ThreadTotals {
  static constexpr int N = kLanesOf<Kernel, Form>;

  __device__ ThreadTotals() {
    for (auto& total : totals) total = empty_totals<Kernel>();
  }

  // Adds the terms of each index of the loop, up to `end`. `prepare(index)` does what may branch,
  // and returns a function that gives the terms. A typed form calls several of those in a row, so
  // their loads are in flight together.
  __device__ __forceinline__ void add(GridStrideLoop loop, Index end, auto prepare) {
    Index index = loop.first;
    if constexpr (kIsTyped<Form>) {
      for (; index + (kLoadsInFlight - 1) * loop.step < end; index += kLoadsInFlight * loop.step) {
        [&]<int... I>(std::integer_sequence<int, I...>) {
          add_all(prepare(index + I * loop.step)...);
        }(std::make_integer_sequence<int, kLoadsInFlight>());
      }
    }
#pragma unroll 1
    for (; index < end; index += loop.step) add_all(prepare(index));
  }

  __device__ __forceinline__ void add_all(const auto&... terms) {
    (run.add(terms()), ...);
    run_length += sizeof...(terms);
    if (run_length + kLoadsInFlight > kFloatRun) end_run();
  }

  __device__ void end_run() {
    run.flush(totals, Count > 1 ? 1 : 0);
    run = {};
    run_length = 0;
  }

  typename Kernel::Totals totals[Count];
  Accumulator<Kernel, N> run;
  int run_length = 0;
};

// Where blocks leave their parts of each total. A block that has the whole finishes it instead.
template <class Kernel>
struct Parts {
  using Totals = typename Kernel::Totals;

  __device__ Totals& at(Index group, Index part, Index column) const {
    return totals[(group * domain.rows + part) * domain.columns + column];
  }

  __device__ void deliver(const Kernel& kernel, Index group, Index part, Index column,
                          const Totals& total) const {
    if (domain.rows == 0) return kernel.finish(group, column, total);
    at(group, part, column) = total;
  }

  Totals* totals;
  Domain domain;
};

template <class Kernel, class Form>
__global__ void __launch_bounds__(kBlockThreads, 2)
    reduce_rows(const __grid_constant__ Kernel given, Domain domain, Parts<Kernel> parts) {
  const Kernel& kernel = in_form<Form>(given);
  constexpr int N = kLanesOf<Kernel, Form>;
  const GridStrideLoop rows = row_axis().walk();
  const Team team = column_team();
  group_axis().in_step(domain.groups, [&](Index group) {
    column_axis().in_step(divide_up(domain.columns, N), [&](Index pack) {
      const Index column = pack * N;
      const bool inside = group < domain.groups && column < domain.columns;
      ThreadTotals<Kernel, Form, N> own;
      // The last rows come first, since the kernel before has left those in the cache.
      own.add(rows, inside ? domain.rows : 0, [&](Index row) {
        return [&, function = kernel((group + 1) * domain.rows - 1 - row)] {
          return terms_at<Kernel, Form>(function, column, domain.columns);
        };
      });
      own.end_run();
      merge_team<Kernel>(team, own.totals);
      if (!inside || team.member != 0) return;
#pragma unroll
      for (int lane = 0; lane < N; ++lane) {
        if (column + lane >= domain.columns) break;
        parts.deliver(kernel, group, blockIdx.y, column + lane, own.totals[lane]);
      }
    });
  });
}

template <class Kernel, class Form>
__global__ void __launch_bounds__(kBlockThreads, 2)
    reduce_columns(const __grid_constant__ Kernel given, Domain domain, Parts<Kernel> parts) {
  const Kernel& kernel = in_form<Form>(given);
  constexpr int N = kLanesOf<Kernel, Form>;
  const GridStrideLoop rows = row_axis().walk();
  const GridStrideLoop packs = column_axis().walk();
  const Team team = group_team();
  group_axis().in_step(domain.groups, [&](Index group) {
    const bool inside = group < domain.groups;
    ThreadTotals<Kernel, Form, 1> own;
    for (Index row = rows.first; inside && row < domain.rows; row += rows.step) {
      const auto function = kernel(group * domain.rows + row);
      own.add(packs, divide_up(domain.columns, N), [&](Index pack) {
        return [&, pack] { return terms_at<Kernel, Form>(function, pack * N, domain.columns); };
      });
    }
    own.end_run();
    merge_team<Kernel>(team, own.totals);
    if (!inside || team.member != 0) return;
    parts.deliver(kernel, group, blockIdx.y * gridDim.x + blockIdx.x, 0, own.totals[0]);
  });
}

// A block of one row of threads takes a whole row.
struct Sweep {
  __device__ void map(const auto& function) const {
    for (Index first = Index{threadIdx.x} * kPackFloats; first < columns;
         first += Index{blockDim.x} * kPackFloats) {
      if (first + kPackFloats <= columns) {
        function(Lanes<kPackFloats>{first});
      } else {
#pragma unroll 1
        for (Index column = first; column < columns; ++column) function(Lanes<1>{column});
      }
    }
    __syncthreads();
  }

  template <class Combination, class Function>
  __device__ float reduce(Combination /*combination*/, const Function& function) const {
    using Terms = OneTerm<Combination, Function>;
    __shared__ float total;
    const Terms terms{{}, function};
    ThreadTotals<Terms, AnyType, 1> own;
    own.add({threadIdx.x, blockDim.x}, divide_up(columns, kPackFloats), [&](Index pack) {
      return [&, pack] { return terms_at<Terms, AnyType>(terms(0), pack * kPackFloats, columns); };
    });
    own.end_run();
    merge_team<Terms>(group_team(), own.totals);
    if (threadIdx.x == 0) total = static_cast<float>(own.totals[0][0]);
    __syncthreads();
    return total;
  }

  __device__ void for_each(Index count, const auto& function) const {
    for (Index i = threadIdx.x; i < count; i += blockDim.x) function(i);
    __syncthreads();
  }

  Index columns;
};

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads)
    sweep_rows(const __grid_constant__ Kernel kernel, Domain domain) {
  for (Index row = blockIdx.x; row < domain.rows; row += gridDim.x)
    kernel(row, Sweep{domain.columns});
}

// The second stage of all reductions. It leaves the grid's y to the caller.
template <class Kernel>
__device__ __forceinline__ void merge_parts(const Kernel& kernel, Parts<Kernel> parts) {
  const Domain& domain = parts.domain;
  const Team team = column_team();
  group_axis().in_step(domain.groups, [&](Index group) {
    column_axis().in_step(domain.columns, [&](Index column) {
      const bool inside = group < domain.groups && column < domain.columns;
      typename Kernel::Totals own[] = {empty_totals<Kernel>()};
      for (Index part = team.member; inside && part < domain.rows; part += team.size) {
        merge<Kernel>(own[0], parts.at(group, part, column));
      }
      merge_team<Kernel>(team, own);
      if (inside && team.member == 0) kernel.finish(group, column, own[0]);
    });
  });
}

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads)
    finish_parts(const __grid_constant__ Kernel kernel, Parts<Kernel> parts) {
  merge_parts(kernel, parts);
}

}  // namespace lockstep::cuda
