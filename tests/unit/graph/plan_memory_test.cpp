#include "graph/passes/plan_memory.h"

#include "support/expect.h"

namespace lockstep::test {

BOOST_AUTO_TEST_SUITE(memory_plans)

BOOST_AUTO_TEST_CASE(a_constant_that_nothing_reads_takes_no_memory) {
  Graph graph(1);
  graph.constant(Tensor(Shape{1000}));
  graph.declare({.shape = {1000}, .storage = Storage::Persistent, .make_contents = [] {
                   return std::vector<float>(1000);
                 }});
  BOOST_TEST(plan_memory(graph, true).persistent_bytes == 0);
}

BOOST_AUTO_TEST_CASE(values_that_fit_the_cache_reuse_only_memory_of_their_own_size) {
  Graph graph(1);
  Value x = graph.declare({.shape = {64, 64}, .storage = Storage::Persistent});
  for (const Index columns : {64, 64, 64, 32, 16})
    x = matmul(x,
               graph.declare({.shape = {x.shape()[1], columns}, .storage = Storage::Persistent}));
  constexpr Index kColumn = 64 * sizeof(float);
  constexpr Index kBySize = (64 + 64 + 32 + 16) * kColumn;
  BOOST_TEST(plan_memory(graph, true, kBySize).scratch_bytes == kBySize);
  BOOST_TEST(plan_memory(graph, true, kBySize - 1).scratch_bytes == (64 + 64) * kColumn);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
