// Attention on 16-bit arrays. A thread widens one head at a time, and runs the FP32 method on that.
#include "device/cpu/row_copy.h"
#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/team.h"

namespace lockstep::cpu {

template <>
Index attend_widened<LOCKSTEP_SIMD_WIDTH>(const AttentionProblem& problem,
                                          const AttentionArrays& arrays, int threads,
                                          void* workspace) {
  using namespace LOCKSTEP_SIMD;
  struct Array {
    void* AttentionArrays::*member;
    Index tokens;
    Index pitch;
    bool is_written;
  };
  const Index size = problem.head_size, queries = problem.queries, keys = problem.keys;
  const Index features = problem.features(), input_pitch = problem.input_pitch();
  const Array all[] = {{&AttentionArrays::query, queries, input_pitch, false},
                       {&AttentionArrays::key, keys, input_pitch, false},
                       {&AttentionArrays::value, keys, input_pitch, false},
                       {&AttentionArrays::output, queries, features, !problem.backward},
                       {&AttentionArrays::output_gradient, queries, features, false},
                       {&AttentionArrays::query_gradient, queries, input_pitch, true},
                       {&AttentionArrays::key_gradient, keys, input_pitch, true},
                       {&AttentionArrays::value_gradient, keys, input_pitch, true}};
  const int used = problem.backward ? 8 : 4;

  AttentionProblem one_head = problem;
  one_head.batch = one_head.heads = 1;
  one_head.precision = Precision::Fp32;
  one_head.packed = false;
  Team team(threads, workspace);
  const auto workspaces = team.reserve_each<std::byte>(attend<kWidth>(one_head, {}, 1, nullptr));
  Scratch<float> copies[std::size(all)];
  for (int i = 0; i < used; ++i) copies[i] = team.reserve_each(all[i].tokens * size);

  team.run([&](int thread) {
    team.take_blocks(thread, {0, problem.batch * problem.heads}, 1, [&](Range job) {
      const Index sample = job.first / problem.heads, head = job.first % problem.heads;
      const auto stored = [&](const Array& array) {
        const MatrixView whole{{arrays.*array.member, storage_of(problem.precision)}, array.pitch};
        return whole.from(sample * array.tokens, head * size);
      };
      AttentionArrays wide{.log_sums = arrays.log_sums + job.first * queries};
      if (problem.has_key_ranges) wide.key_ranges = arrays.key_ranges + sample * queries * 2;
      for (int i = 0; i < used; ++i) {
        wide.*all[i].member = copies[i][thread];
        if (!all[i].is_written)
          copy_rows<kWidth>({all[i].tokens, size, stored(all[i]), {copies[i][thread], size}});
      }
      attend<kWidth>(one_head, wide, 1, workspaces[thread]);
      for (int i = 0; i < used; ++i) {
        if (all[i].is_written)
          copy_rows<kWidth>({all[i].tokens, size, {copies[i][thread], size}, stored(all[i])});
      }
    });
  });
  return team.reserved_bytes();
}

}  // namespace lockstep::cpu
