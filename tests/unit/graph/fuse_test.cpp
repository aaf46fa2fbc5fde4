// What the fusion pass makes of layers that users compose.
#include <random>

#include "graph/ops/fused.h"
#include "lockstep/layer.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

using Composition = std::function<Value(Value)>;

// A net of one layer, which applies the formula to the input "x".
std::string net_of(const Composition& formula, const Shape& shape) {
  static int types = 0;
  const std::string type = fmt::format("Composed{}", ++types);
  register_layer(type, [formula](LayerContext& layer) { return Values{formula(layer.bottom(0))}; });
  return input("x", shape) + fmt::format("layer {{ type: '{}' bottom: 'x' top: 'y' }}", type);
}

Value numbers_beside(Value x, const Shape& shape) { return constant(x, spread_values(shape, 7)); }

Value hard_swish(Value x) {
  const Value gate = relu(x + 3);
  return x * where(greater(gate, 6), 6, gate) / 6;
}

Value pointwise(Value x) {
  const Index channels = x.shape()[1];
  return convolution(x, numbers_beside(x, {channels, channels, 1, 1}), {{1, 1}, {1, 1}, {0, 0}});
}

// A program of a formula, seen through the nodes that write values of at least half the input's
// size.
class LargeNodes {
 public:
  LargeNodes(const Composition& formula, const Shape& shape, Mode mode = Mode::Forward)
      : test_(net_of(formula, shape), "cpu"), least_(shape.count() / 2) {
    ProgramKey key{.mode = mode};
    if (mode == Mode::Backward) {
      key.fed_gradients = {test_.top("y")};
      key.kept_gradients = {test_.top("x")};
    }
    program_ = test_.net.compile(key);
  }

  // Each kernel's number of large results, without the copies that hand the results over.
  std::vector<Index> results(bool backward = false) const {
    const Graph& graph = program_->forward().graph;
    std::vector<Index> counts;
    for (const Node& node : graph.nodes) {
      const Index count = std::ranges::count_if(
          node.outputs, [&](ValueId id) { return graph[id].shape.count() >= least_; });
      if (count > 0 && !node.op->is_view() && node.origin.backward == backward)
        counts.push_back(count);
    }
    return counts;
  }

 private:
  TestNet test_;
  Index least_;
  std::shared_ptr<CompiledNet> program_;
};

// Element-wise ops, views and reductions in any order, on values that have several readers.
class RandomComposition {
 public:
  RandomComposition(unsigned seed, Value x) : random_(seed), values_{x} {}

  Value build() && {
    for (int i = 0; i < 10; ++i) values_.push_back(next(below(4) == 0 ? any() : values_.back()));
    const Value other = any();
    return values_.back() + mean(square(other), axes_from(0, other));
  }

 private:
  int below(Index count) { return static_cast<int>(random_() % count); }
  Value any() { return values_[below(std::ssize(values_))]; }

  Axes some_axes() {
    Axes axes;
    for (int axis = 0; axis < 4; ++axis) {
      if (below(3) == 0) axes.push_back(axis);
    }
    return axes;
  }

  // An earlier value that can be combined with x.
  Value partner_of(Value x) {
    const Value other = any();
    return other.shape().count() == x.shape().count() ? reshape(other, x.shape()) : sigmoid(x);
  }

  Value next(Value x) {
    const Shape& shape = x.shape();
    const int axis = below(4);
    std::vector order{0, 1, 2, 3};
    std::swap(order[axis], order[below(4)]);
    switch (below(14)) {
      case 0: return tanh(x);
      case 1: return gelu(x);
      case 2: return x * sigmoid(x);
      case 3: return x * partner_of(x);
      case 4: return x + partner_of(x);
      case 5: return x - 0.5 * mean(x, some_axes());
      case 6: return x / sqrt(1 + mean(square(x), some_axes()));
      case 7: return exp(x - largest(x, {axis}));
      case 8: return transpose(x, order);
      case 9: return x * (2 + numbers_beside(x, Shape{1, 1, 1, 1}.with(axis, shape[axis]))) / 2;
      case 10: return concat({x, partner_of(x)}, axis);
      case 11: return pointwise(x) / std::sqrt(shape[1]);
      case 12: return reshape(x, {shape[0], shape[1] * shape[2], 1, shape[3]});
      default: return gated(x, axis);
    }
  }

  static Value gated(Value x, int axis) {
    const Index half = x.shape()[axis] / 2, rest = x.shape()[axis] % 2;
    if (half == 0) return x;
    const Values parts = split(x, axis, {half, rest, half});
    return parts[0] * sigmoid(parts[2]);
  }

  std::mt19937 random_;
  Values values_;
};

const Shape kMaps{4, 16, 12, 12};
const std::vector<Index> kOneKernel{1};

}  // namespace

BOOST_AUTO_TEST_SUITE(fusion_pass)

BOOST_AUTO_TEST_CASE(a_composed_activation_is_one_kernel_each_way_and_keeps_only_its_input) {
  const LargeNodes nodes(hard_swish, kMaps, Mode::Backward);
  BOOST_TEST(nodes.results() == kOneKernel);
  BOOST_TEST(nodes.results(true) == kOneKernel);
}

BOOST_AUTO_TEST_CASE(reductions_along_a_row_join_what_feeds_and_follows_them) {
  const auto standardize = [](Value x) {
    const Value centered = tanh(x) - mean(tanh(x), {-1});
    return centered / sqrt(mean(square(centered), {-1}) + 1e-5);
  };
  BOOST_TEST(LargeNodes(standardize, {64, 96}).results() == kOneKernel);
}

BOOST_AUTO_TEST_CASE(layer_norm_is_one_kernel_each_way) {
  const auto normalize = [](Value x) {
    return layer_norm(x, numbers_beside(x, {96}), numbers_beside(x, {96}), 1e-5F);
  };
  const LargeNodes nodes(normalize, {8, 8, 96}, Mode::Backward);
  BOOST_TEST(nodes.results() == kOneKernel);
  BOOST_TEST(nodes.results(true) == kOneKernel);
}

BOOST_AUTO_TEST_CASE(slices_and_transposes_are_read_in_place) {
  const auto gate = [](Value x) {
    const Values halves = split(transpose(x, {1, 0, 2}), 2, {16, 16});
    return halves[0] * sigmoid(halves[1]);
  };
  BOOST_TEST(LargeNodes(gate, {6, 10, 32}).results() == kOneKernel);
}

BOOST_AUTO_TEST_CASE(a_composed_activation_is_the_epilogue_of_a_product) {
  const auto dense = [](Value x) { return hard_swish(matmul(x, numbers_beside(x, {96, 96}))); };
  BOOST_TEST(LargeNodes(dense, {256, 96}).results() == kOneKernel);
}

BOOST_DATA_TEST_CASE(a_maximum_equals_one_of_its_elements_in_16_bits, available_devices(), device) {
  const auto matches = [](Value x) {
    const Value y = pointwise(x) * pointwise(-x);
    return largest(equal(y, largest(y, {0, 2, 3})), {0, 2, 3});
  };
  TestNet test(parse_net(net_of(matches, kMaps)), make_context(device), {}, Precision::Bf16);
  expect_close(test.forward({{"x", spread_values(kMaps, 1)}}).at("y"), Tensor({1, 16, 1, 1}, 1), 0);
}

BOOST_DATA_TEST_CASE(random_compositions_keep_their_results_and_gradients, available_devices(),
                     device) {
  const std::vector<Shape> shapes{{2, 8, 3, 4}, {3, 5, 1, 7}, {1, 16, 6, 33}, {2, 24, 20, 18}};
  // The simulator takes long to compile and run each kernel.
  const unsigned seeds = device == "cpu" ? 400 : 12;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const Shape& shape = shapes[seed % shapes.size()];
    const std::string text =
        net_of([seed](Value x) { return RandomComposition(seed, x).build(); }, shape);
    const Tensors inputs{{"x", spread_values(shape, seed)}};
    TestNet plain(text, device, {.compile = {.fuse = false}});
    const Tensors gradients{{"y", spread_values(plain.forward(inputs).at("y").shape, seed)}};
    const Tensors expected = plain.backward(inputs, gradients);
    for (const auto& [name, values] : TestNet(text, device).backward(inputs, gradients))
      expect_close(values, expected.at(name), 1e-4, name);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
