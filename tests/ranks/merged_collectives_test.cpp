// Batch norms that do not depend on one another exchange their statistics together.
#include "ranks/groups.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

// Three branches, of which one has two norms.
std::string inception_block() {
  std::string text = R"(layer { name: "data" type: "DummyData" top: "data" dummy_data_param {
                                shape { dim: [1, 3, 5, 5] } data_filler { type: "gaussian" } } })";
  int outputs = 2;
  for (const auto& [name, bottom] :
       {std::pair{"a", "data"}, {"b", "data"}, {"bb", "b"}, {"c", "data"}}) {
    text += fmt::format(R"(
      layer {{ name: "{0}" type: "Convolution" bottom: "{1}" top: "{0}" convolution_param {{
               num_output: {2} kernel_size: 1 bias_term: false weight_filler {{ type: "msra" }} }} }}
      layer {{ name: "{0}_norm" type: "BN" bottom: "{0}" top: "{0}" bn_param {{ slope_filler {{ value: 1 }} }} }}
      layer {{ type: "TanH" bottom: "{0}" top: "{0}" }})",
                        name, bottom, ++outputs);
  }
  return text + R"(
    layer { type: "Concat" bottom: ["a", "bb", "c"] top: "all" }
    layer { type: "Reduction" bottom: "all" top: "loss" loss_weight: 0.01 reduction_param { operation: SUMSQ } })";
}

}  // namespace

BOOST_AUTO_TEST_SUITE(merged_collectives)

BOOST_DATA_TEST_CASE(an_inception_block_exchanges_once_for_each_depth, available_devices(),
                     device) {
  const Tensors alone = TestNet(inception_block(), device, {.net = {.global_batch = 7}}).backward();
  on_ranks(3, [&](ProcessGroup& ranks) {
    for (const bool fuse : {false, true}) {
      TestNet test(parse_net(inception_block()), make_context(device, ranks),
                   {.net = {.global_batch = 7}, .compile = {.fuse = fuse}});
      for (const auto& [name, values] : test.backward())
        expect_close(values, alone.at(name), 1e-5, name);
      const auto program = test.net.compile({.mode = Mode::Backward});
      const auto is_inline = [](const Step& step) {
        return step.is_collective && step.stream_id == StreamId::Compute;
      };
      BOOST_TEST(std::ranges::count_if(program->program().steps(), is_inline) ==
                 (fuse ? 2 * 2 : 2 * 4));
    }
  });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
