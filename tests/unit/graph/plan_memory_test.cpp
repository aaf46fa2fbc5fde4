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

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
