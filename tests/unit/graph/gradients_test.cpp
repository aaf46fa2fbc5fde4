// Every op's gradient against finite differences, through a layer of the public API.
#include "graph/graph.h"
#include "lockstep/layer.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

using Formula = std::function<Value(Value a, Value b)>;

// a is 2x3x4x2, and b is 3x1x2.
// clang-format off
const std::map<std::string, Formula> kFormulas{
    {"add", [](Value a, Value b) { return a + b; }},
    {"subtract", [](Value a, Value b) { return b - a; }},
    {"multiply", [](Value a, Value b) { return a * b; }},
    {"divide", [](Value a, Value b) { return a / (b + 2); }},
    {"square", [](Value a, Value) { return square(a); }},
    {"sqrt", [](Value a, Value) { return sqrt(a + 2); }},
    {"exp", [](Value a, Value) { return exp(a); }},
    {"log", [](Value a, Value) { return log(a + 2); }},
    {"tanh", [](Value a, Value) { return tanh(a); }},
    {"sigmoid", [](Value a, Value) { return sigmoid(a); }},
    {"relu", [](Value a, Value) { return relu(a); }},
    {"where", [](Value a, Value b) { return where(greater(a, 0), a, b); }},
    {"pow", [](Value a, Value) { return pow(a + 2, 1.3) + pow(a + 2, -0.75); }},
    {"transpose", [](Value a, Value) { return transpose(a, {2, 0, 3, 1}); }},
    {"take", [](Value a, Value) { return take(a, 2, constant(a, {{2, 2}, {3, 0, 3, -1}})); }},
    {"with_gradient", [](Value a, Value) { return with_gradient(3 * a, a, [](Value dy) { return 3 * dy; }); }},
    {"transposed_convolution", [](Value a, Value b) { return transposed_convolution(a, reshape(b, {3, 1, 2, 1}), {{2, 1}, {2, 1}, {1, 0}}, 3); }},
    {"broadcast", [](Value a, Value b) { return broadcast(b, a.shape()); }},
    {"sum_inner", [](Value a, Value) { return sum(a, {2, 3}); }},
    {"sum_apart", [](Value a, Value) { return sum(a, {0, 2}); }},
    {"sum_all", [](Value a, Value b) { return sum(a) * b; }},
    {"mean", [](Value a, Value) { return mean(a, {1, 3, -1}); }},
    {"concat", [](Value a, Value) { return concat({a, exp(a)}, 2); }},
    {"split", [](Value a, Value) { return split(a, 2, {1, 2, 1})[1]; }},
    {"matmul", [](Value a, Value b) { return matmul(reshape(a, {16, 3}), reshape(b, {3, 2})); }},
    {"matmul_left", [](Value a, Value b) { return matmul(reshape(a, {3, 16}), reshape(b, {3, 2}), {true, false}); }},
    {"matmul_right", [](Value a, Value b) { return matmul(reshape(a, {16, 3}), reshape(b, {2, 3}), {false, true}); }},
    {"matmul_both", [](Value a, Value b) { return matmul(reshape(a, {3, 16}), reshape(b, {2, 3}), {true, true}); }},
    {"convolution", [](Value a, Value b) { return convolution(a, reshape(b, {1, 3, 2, 1}), {{2, 1}, {2, 1}, {1, 0}}); }},
    {"max_pool", [](Value a, Value) { return max_pool(a, {{3, 2}, {2, 1}, {1, 1}}, Rounding::Up).values; }},
    {"average_pool", [](Value a, Value) { return average_pool(a, {{3, 2}, {2, 1}, {1, 1}}, Rounding::Up); }},
};
// clang-format on

const std::vector<std::string> kFormulaNames = [] {
  std::vector<std::string> names;
  for (const auto& [name, formula] : kFormulas) names.push_back(name);
  return names;
}();

std::string formula_net(const std::string& name) {
  static std::once_flag registered;
  std::call_once(registered, register_layer, "Formula", [](LayerContext& layer) -> Values {
    return {kFormulas.at(layer.setting("formula").value_or(""))(layer.bottom(0), layer.bottom(1))};
  });
  return input("a", {2, 3, 4, 2}) + input("b", {3, 1, 2}) +
         "layer { name: 'f' type: 'Formula' bottom: ['a', 'b'] top: 'y'"
         "        custom_param { name: 'formula' value: '" +
         name + "' } }";
}

}  // namespace

BOOST_AUTO_TEST_SUITE(ops)

BOOST_DATA_TEST_CASE(gradients_meet_finite_differences,
                     boost::unit_test::data::make(available_devices()) * kFormulaNames, device,
                     name) {
  expect_true_gradients(formula_net(name), device);
}

BOOST_AUTO_TEST_CASE(an_axis_that_is_named_twice_counts_once_in_a_mean) {
  expect_close(TestNet(formula_net("mean"), "cpu").forward({{"a", Tensor({2, 3, 4, 2}, 5)}})["y"],
               Tensor({2, 1, 4, 1}, 5), 1e-6);
}

BOOST_AUTO_TEST_CASE(a_constant_needs_a_number_for_each_element) {
  Graph graph;
  expect_error([&] { graph.constant(Tensor({2, 2}, {1, 2, 3})); }, {"needs 4 numbers, but has 3"});
}

BOOST_AUTO_TEST_CASE(a_layer_type_is_registered_once) {
  expect_error([] { register_layer("ReLU", nullptr); }, {"\"ReLU\" exists already"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
