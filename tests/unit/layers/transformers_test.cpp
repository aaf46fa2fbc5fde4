// The layers of transformers, against their formulas in doubles and against one another.
#include <cmath>

#include "one_layer.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

struct AttentionCase {
  Index samples;
  Index queries;
  Index keys;
  Index heads;
  Index head_size;
  bool causal;
  Index ranges = 0;  // The key ranges of a sample: none, one for all queries, or one for each.

  Shape shape(Index tokens) const { return {samples, tokens, heads * head_size}; }

  std::string net() const {
    return input("q", shape(queries)) + input("k", shape(keys)) + input("v", shape(keys)) +
           (ranges > 0 ? input("r", {samples, ranges, 2}) : "") +
           fmt::format(
               "layer {{ name: 'a' type: 'Attention' bottom: ['q', 'k', 'v'{}] top: 'y' "
               "attention_param {{ num_heads: {} causal: {} }} }}",
               ranges > 0 ? ", 'r'" : "", heads, causal);
  }

  Tensors inputs() const {
    Tensors all{{"q", spread_values(shape(queries), 1)},
                {"k", spread_values(shape(keys), 2)},
                {"v", spread_values(shape(keys), 3)}};
    for (float& value : all["q"].values) value *= 6;
    if (ranges == 0) return all;
    // Some ranges are empty, and some reach past the keys.
    Tensor& ends = all["r"] = Tensor({samples, ranges, 2});
    for (Index i = 0; i < samples * ranges; ++i) {
      ends.values[2 * i] = static_cast<float>(i * 7 % keys - 2);
      ends.values[2 * i + 1] = static_cast<float>((i * 11 + 3) % (keys + 4));
    }
    return all;
  }

  friend std::ostream& operator<<(std::ostream& out, const AttentionCase& own) {
    return out << own.net();
  }
};

// They fill no vector, some, and several blocks of queries and of depth.
const std::vector<AttentionCase> kAttentionCases{
    {2, 3, 3, 2, 2, true},        {1, 1, 1, 1, 8, true},         {2, 5, 9, 3, 5, false},
    {1, 17, 17, 1, 16, true},     {2, 53, 53, 2, 24, true},      {1, 3, 270, 2, 64, false},
    {1, 101, 101, 1, 44, true},   {1, 100, 29, 3, 12, false},    {3, 20, 20, 2, 8, false, 1},
    {2, 53, 53, 2, 16, true, 53}, {2, 50, 301, 1, 8, false, 50}, {2, 40, 40, 2, 8, true, 40}};

Tensor attention_by_loops(const AttentionCase& sizes, const Tensors& inputs) {
  const float *q = inputs.at("q").values.data(), *k = inputs.at("k").values.data(),
              *v = inputs.at("v").values.data();
  Tensor result(sizes.shape(sizes.queries));
  const Index size = sizes.head_size, width = sizes.heads * size;
  for (Index start = 0; start < result.shape.count(); start += size) {
    const Index row = start / width;
    std::vector<double> sums(size);
    double total = 0;
    for (Index key = 0; key < (sizes.causal ? row % sizes.queries + 1 : sizes.keys); ++key) {
      const Index other = (row / sizes.queries * sizes.keys + key) * width + start % width;
      if (sizes.ranges > 0) {
        const Index own = sizes.ranges == 1 ? row / sizes.queries : row;
        const float* const range = &inputs.at("r").values[2 * own];
        if (static_cast<float>(key) < range[0] || static_cast<float>(key) > range[1]) continue;
      }
      double score = 0;
      for (Index i = 0; i < size; ++i) score += double{q[start + i]} * k[other + i];
      const double weight = std::exp(score / std::sqrt(size));
      total += weight;
      for (Index i = 0; i < size; ++i) sums[i] += weight * v[other + i];
    }
    for (Index i = 0; i < size && total > 0; ++i)
      result.values[start + i] = static_cast<float>(sums[i] / total);
  }
  return result;
}

// From `first` to `last`, evenly.
Tensor ramp(Index count, float first, float last) {
  Tensor tensor(Shape{count});
  for (Index i = 0; i < count; ++i)
    tensor.values[i] =
        first + (last - first) * static_cast<float>(i) / static_cast<float>(count - 1);
  return tensor;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(transformers)

BOOST_DATA_TEST_CASE(attention_has_its_formula_fused_or_composed,
                     boost::unit_test::data::make(available_devices()) * kAttentionCases, device,
                     sizes) {
  const Tensors inputs = sizes.inputs();
  const Tensors gradient{{"y", spread_values(sizes.shape(sizes.queries), 4)}};
  const Tensors composed =
      TestNet(sizes.net(), device, {.compile = {.fuse = false}}).backward(inputs, gradient);
  expect_close(composed.at("y"), attention_by_loops(sizes, inputs), 1e-5);
  for (const auto& [name, values] : TestNet(sizes.net(), device).backward(inputs, gradient))
    expect_close(values, composed.at(name), 1e-5, name);

  TestNet narrow(parse_net(sizes.net()), make_context(device), {}, Precision::Fp16);
  for (const auto& [name, values] : narrow.backward(inputs, gradient))
    expect_close(values, composed.at(name), 1e-2, name);
}

BOOST_DATA_TEST_CASE(a_packed_bottom_acts_as_its_three_slices, available_devices(), device) {
  const Shape packed{2, 53, 3 * 48};
  const std::string settings = "attention_param { num_heads: 2 causal: true }";
  const std::string sliced =
      input("x", packed) +
      "layer { name: 's' type: 'Slice' bottom: 'x' top: ['q', 'k', 'v'] slice_param { axis: 2 } }"
      "layer { name: 'a' type: 'Attention' bottom: ['q', 'k', 'v'] top: 'y' " +
      settings + "}";
  const Tensors inputs{{"x", spread_values(packed, 1)}};
  const Tensors gradient{{"y", spread_values(packed.with(2, 48), 2)}};
  const Tensors expected =
      TestNet(sliced, device, {.compile = {.fuse = false}}).backward(inputs, gradient);
  for (const Precision precision : {Precision::Fp32, Precision::Fp16}) {
    TestNet test(parse_net(one_layer(packed, "type: 'Attention' " + settings)),
                 make_context(device), {}, precision);
    const Tensors results = test.backward(inputs, gradient);
    BOOST_TEST(results.size() == 2);
    for (const auto& [name, values] : results)
      expect_close(values, expected.at(name), precision == Precision::Fp32 ? 1e-5 : 1e-2, name);
  }
}

BOOST_DATA_TEST_CASE(attention_has_true_gradients, available_devices(), device) {
  expect_true_gradients(AttentionCase{1, 5, 5, 2, 4, true}.net(), device);
  expect_true_gradients(one_layer({2, 2, 6}, "type: 'Attention' attention_param { num_heads: 1 }"),
                        device);
}

BOOST_AUTO_TEST_CASE(the_cpu_attends_in_one_step) {
  const std::string packed = input("x", {2, 20, 48}) +
                             "layer { name: 'a' type: 'Attention' bottom: 'x' top: 'y' "
                             "attention_param { num_heads: 1 } }";
  for (const std::string& net : {kAttentionCases[4].net(), packed}) {
    TestNet test(net, "cpu");
    const auto program = test.net.compile({});
    BOOST_TEST(std::ranges::count(program->program().steps(), "a", &Step::name) == 1);
  }
}

BOOST_DATA_TEST_CASE(gelu_has_both_of_its_formulas, available_devices(), device) {
  const Tensor x = ramp(2001, -20, 20);
  for (const bool approximate : {false, true}) {
    Tensor expected = x;
    for (float& value : expected.values) {
      const double at = value;
      const double odd = approximate
                             ? std::tanh(std::sqrt(2 / M_PI) * (at + 0.044715 * at * at * at))
                             : std::erf(at / std::sqrt(2));
      value = static_cast<float>(at * (1 + odd) / 2);
    }
    const std::string fields =
        fmt::format("type: 'GELU' gelu_param {{ approximate: {} }}", approximate);
    expect_close(TestNet(one_layer(x.shape, fields), device).forward({{"x", x}})["y"], expected,
                 1e-6);
    expect_true_gradients(one_layer({3, 7}, fields), device);
  }
}

BOOST_DATA_TEST_CASE(the_exponential_is_exact_to_a_few_roundings, available_devices(), device) {
  Tensor x = ramp(20011, -86, 88.5F);
  x.values[0] = -INFINITY, x.values[1] = -200, x.values[2] = 89, x.values[3] = INFINITY,
  x.values[4] = NAN;
  const std::vector<float> y =
      TestNet(one_layer(x.shape, "type: 'Exp'"), device).forward({{"x", x}})["y"].values;
  BOOST_TEST((y[0] == 0 && y[1] == 0 && y[2] == INFINITY && y[3] == INFINITY && std::isnan(y[4])));
  int wrong = 0;
  for (std::size_t i = 5; i < y.size(); ++i)
    wrong += std::abs(y[i] / std::exp(double{x.values[i]}) - 1) < 3e-7 ? 0 : 1;
  BOOST_TEST(wrong == 0);
}

BOOST_DATA_TEST_CASE(the_logarithm_and_tanh_are_exact_to_a_few_roundings, available_devices(),
                     device) {
  std::vector<float> values{0, 1, -1, INFINITY, -INFINITY, NAN, -1e-3F, -0.63F, -0.64F, -20};
  for (double x = 1e-44; x < 3e38; x *= 1.02) values.push_back(static_cast<float>(x));
  const Tensor x({std::ssize(values)}, values);
  using Exact = double (*)(double);
  for (const auto& [type, exact] :
       std::map<std::string, Exact>{{"Log", std::log}, {"TanH", std::tanh}}) {
    const Tensor y =
        TestNet(one_layer(x.shape, "type: '" + type + "'"), device).forward({{"x", x}})["y"];
    int wrong = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double found = y.values[i], wanted = exact(values[i]);
      const bool is_right = std::isnan(wanted)
                                ? std::isnan(found)
                                : found == wanted || std::abs(found / wanted - 1) < 4e-7;
      wrong += is_right ? 0 : 1;
    }
    BOOST_TEST(wrong == 0, type << " misses " << wrong);
  }
}

BOOST_DATA_TEST_CASE(layer_norm_bears_a_large_mean, available_devices(), device) {
  Tensor x({2, 300});
  Tensor expected = x;
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    expected.values[i] = i % 2 == 0 ? -1 : 1;
    x.values[i] = (i < 300 ? 10000 : -5) + expected.values[i] / 4;
  }
  TestNet test(one_layer(x.shape, "type: 'LayerNorm' layer_norm_param { eps: 0 }"), device);
  expect_close(test.forward({{"x", x}})["y"], expected, 1e-6);
}

BOOST_AUTO_TEST_CASE(shapes_that_do_not_fit_are_explained) {
  const auto refuses = [](const std::string& text, const std::string& why) {
    expect_error([&] { TestNet(text, "cpu"); }, {"net.prototxt:", why});
  };
  refuses(one_layer({2, 3, 12}, "type: 'Attention'"), "needs a num_heads");
  refuses(one_layer({2, 3, 12}, "type: 'Attention' attention_param { num_heads: 3 }"),
          "4 features do not divide into 3 heads");
  refuses(one_layer({2, 3, 8}, "type: 'Attention' attention_param { num_heads: 1 }"), "thirds");
  refuses(AttentionCase{1, 2, 3, 1, 4, true}.net(), "as many queries as keys");
  refuses(one_layer(
              {2, 3, 8},
              "type: 'PositionEmbed' position_embed_param { num_positions: 3 class_token: true }"),
          "4 tokens, but num_positions is 3");
  refuses(AttentionCase{1, 3, 3, 1, 4, false, 2}.net(), "the key ranges are 1x2x2");
  refuses(one_layer({2, 3, 8}, "type: 'SelectToken' select_token_param { index: 3 }"), "3 tokens");
  refuses(one_layer({2, 3, 8}, "type: 'MatMul' bottom: 'x'"), "cannot be multiplied");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
