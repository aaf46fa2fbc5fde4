// Sizes that no machine could serve are refused before memory is taken for them.
#include "formats/caffe/snapshot_files.h"
#include "support/expect.h"
#include "support/nets.h"
#include "support/small_device.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

void expect_refusal(const std::string& text, const std::vector<std::string>& fragments) {
  expect_error([&] { TestNet(parse_net(text), small_rank()).forward(); }, fragments);
}

// A net whose second line is this layer.
std::string net_of(const std::string& type, const std::string& settings,
                   const Shape& bottom = {2, 3, 8, 8}) {
  return input("x", bottom) +
         fmt::format("layer {{ name: 'y' type: '{}' bottom: 'x' top: 'y' {} }}", type, settings);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(absurd_sizes)

BOOST_AUTO_TEST_CASE(a_setting_is_refused_at_its_layer) {
  constexpr const char* kTooLarge = "past the limit of 274877906944 elements";
  const std::vector<std::array<const char*, 3>> cases{
      {"InnerProduct", "inner_product_param { num_output: 4000000000 }", kTooLarge},
      {"InnerProduct", "inner_product_param { num_output: 10000000 }", "the net's largest"},
      {"Convolution", "convolution_param { num_output: 4000000000 kernel_size: 1 }", kTooLarge},
      {"Convolution", "convolution_param { num_output: 1 kernel_size: 1 pad: 4000000000 }",
       "the pad is 4000000000x"},
      {"Convolution", "convolution_param { num_output: 1 kernel_size: 1 stride: 0 }",
       "the stride is 0x0"},
      {"Convolution", "convolution_param { num_output: 1 kernel_size: 1 group: 0 }", "group is 0"},
      {"Im2col", "convolution_param { kernel_size: 30000 pad: 30000 }", kTooLarge},
      {"Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 30000 pad: 29999 }", kTooLarge},
      {"Tile", "tile_param { tiles: 2000000000 }", kTooLarge},
      {"Interp", "interp_param { zoom_factor: 2000000 }", kTooLarge},
      {"Interp", "interp_param { height: 1 width: 20000000 }", "to a side of 20000000"},
      {"LRN", "lrn_param { local_size: 4000000001 }", "is 4000000001, but must be from 1 to"},
      {"SPP", "spp_param { pyramid_height: 4000000000 }", "pyramid_height must be from 1 to 16"},
      {"ArgMax", "argmax_param { top_k: 4000000000 }", "cannot take the 4000000000 largest"},
  };
  for (const auto& [type, settings, message] : cases)
    expect_refusal(net_of(type, settings), {"net.prototxt:2", type, message});
}

BOOST_AUTO_TEST_CASE(a_blob_of_a_trillion_elements_is_refused) {
  expect_refusal("input: 'x' input_shape { dim: 1000000 dim: 1000000 }",
                 {"net.prototxt:1", "1000000x1000000 is past the limit"});
}

BOOST_AUTO_TEST_CASE(a_billion_time_steps_are_refused) {
  expect_refusal(
      input("marks", {1000000000, 1}) +
          net_of("LSTM", "bottom: 'marks' recurrent_param { num_output: 1 }", {1000000000, 1, 1}),
      {"1000000000 time steps"});
}

BOOST_AUTO_TEST_CASE(deep_nesting_is_refused) {
  std::string text = "layer {";
  for (int depth = 0; depth < 10000; ++depth) text += " a {";
  expect_refusal(text + std::string(10001, '}'), {"net.prototxt:1", "too deep"});
}

// These tables are made on the host, where no device would refuse them.
BOOST_AUTO_TEST_CASE(tables_are_refused_before_they_are_made) {
  expect_refusal(
      net_of("Im2col", "convolution_param { kernel_size: 400000 pad: 400000 }", {1, 1, 1}),
      {"windows of 400000x400002 are too many"});
  expect_refusal(R"(layer { type: 'DummyData' top: 'x' dummy_data_param {
                      shape { dim: [1, 1, 500000, 500000] } data_filler { type: 'bilinear' } } })",
                 {"sides of at most 4096"});
}

BOOST_AUTO_TEST_CASE(weights_that_fit_only_without_their_gradients_are_refused) {
  expect_refusal(net_of("InnerProduct", "inner_product_param { num_output: 3072 bias_term: false }",
                        {1, 1024}),
                 {"net.prototxt:2", "cannot provide 24 MiB"});
}

BOOST_AUTO_TEST_CASE(a_snapshot_at_the_end_of_the_integers_is_refused) {
  const SmoothProject project;
  const Context context = small_rank();
  const std::string path = Solver(project.config("snapshot_prefix: 'out'"), context).snapshot();
  proto::SolverState state = read_solverstate(path);
  state.set_position(INT64_MAX);
  write_snapshot_file(path, state);
  expect_error([&] { train(project.config(), context, {.snapshot = path}); }, {path, "is damaged"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
