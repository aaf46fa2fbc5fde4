// Synchronised batch norm on ranks whose data differs in amount and in kind.
#include "ranks/groups.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

Tensor samples_of(const Tensor& all, Index first, Index count) {
  const auto start = all.values.begin() + first * all.shape.count(1);
  return {all.shape.with(0, count), std::vector(start, start + count * all.shape.count(1))};
}

// The output, the input's gradient and the running statistics, for some of the samples.
std::vector<Tensor> normalized_part(const Tensor& x, Index first, Index count, Context context) {
  TestNet test(parse_net(input("x", x.shape.with(0, 1)) +
                         "layer { name: 'bn' type: 'BatchNorm' bottom: 'x' top: 'y' }"),
               std::move(context));
  const Tensors results =
      test.backward({{"x", samples_of(x, first, count)}},
                    {{"y", samples_of(spread_values(x.shape, 2), first, count)}});
  const ParameterStore& parameters = test.net.parameters();
  return {results.at("y"), results.at("d x"), parameters.read(parameters.of_layer(1)[0]),
          parameters.read(parameters.of_layer(1)[1])};
}

class SumSpy final : public Transport {
 public:
  explicit SumSpy(int& started) : started_(started) {}

  std::string description() const override { return "a spy"; }

  std::unique_ptr<Routine> plan(const Collective& sum) override {
    struct Count final : HostRoutine {
      explicit Count(int* counter) : count(counter) {}
      void start() override { *count += 1; }
      int* count;
    };
    return std::make_unique<Count>(sum.name.find("\"bn") != std::string::npos ? &started_
                                                                              : &others_);
  }

 private:
  int& started_;
  int others_ = 0;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(synchronized_batch_norm)

BOOST_DATA_TEST_CASE(any_split_gives_the_statistics_of_all_samples, available_devices(), device) {
  for (const auto& split :
       {std::pair{Shape{8, 2, 3, 3}, 4}, {{8, 2, 3, 3}, 3}, {{2, 5, 1, 1}, 1}}) {
    const Shape& shape = split.first;
    const Index border = split.second;
    Tensor x = spread_values(shape, 1);
    for (Index i = border * shape.count(1); i < shape.count(); ++i)
      x.values[i] = 50 + 9 * x.values[i];
    const std::vector<Tensor> whole = normalized_part(x, 0, shape[0], make_context(device));
    on_ranks(2, [&](ProcessGroup& ranks) {
      const Index first = ranks.is_root() ? 0 : border;
      const Index count = ranks.is_root() ? border : shape[0] - border;
      const std::vector<Tensor> part =
          normalized_part(x, first, count, make_context(device, ranks));
      for (int i = 0; i < 4; ++i)
        expect_close(part[i], i < 2 ? samples_of(whole[i], first, count) : whole[i], 1e-5);
    });
  }
}

// This device does nothing until the host waits for it.
BOOST_AUTO_TEST_CASE(three_layers_take_six_collectives_and_no_wait_of_the_host) {
  const auto sums_of = [](const char* settings, proto::Phase phase, ProcessGroup& ranks) {
    std::string text = "force_backward: true " + input("x", {2, 3, 4, 4});
    for (int i = 0; i < 3; ++i)
      text +=
          fmt::format("layer {{ name: 'bn{}' type: 'BN' bottom: 'x' top: 'x' {} }}", i, settings);
    int started = 0;
    Context context = make_context("shuffled", ranks);
    context.world.bind(std::make_unique<SumSpy>(started));
    TestNet test(parse_net(text, phase), std::move(context));
    const auto program = test.net.compile(
        {.mode = Mode::Backward, .kept_gradients = {0}, .fed_gradients = {test.top("x")}});
    const PendingMetrics metrics = test.net.enqueue(*program, {}, {});
    BOOST_TEST(started == 0);
    metrics();
    return started;
  };
  on_ranks(2, [&](ProcessGroup& ranks) {
    BOOST_TEST(sums_of("", proto::TRAIN, ranks) == 6);
    BOOST_TEST(sums_of("bn_param { frozen: true }", proto::TRAIN, ranks) == 0);
    BOOST_TEST(sums_of("", proto::TEST, ranks) == 0);
  });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
