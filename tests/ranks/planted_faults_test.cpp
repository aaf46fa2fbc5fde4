// The comparisons of runs notice each of the classic mistakes.
#include "kernels/kernel.h"
#include "ranks/groups.h"
#include "support/expect.h"
#include "support/forwarding_device.h"
#include "support/nets.h"
#include "support/shuffled_device.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

constexpr int kBatch = 13;
constexpr double kNoticed = 1e-4;  // Ten times what the invariance tests allow.

enum class Purpose { Statistics, StatisticsGradient, LossDivisor, Bucket };

Purpose purpose_of(const Collective& sum) {
  if (sum.channel == Channel::Background) return Purpose::Bucket;
  if (sum.type == DataType::Float64) return Purpose::Statistics;
  return sum.count == 1 ? Purpose::LossDivisor : Purpose::StatisticsGradient;
}

// Scales this rank's part, and then sums over the ranks or not.
class FaultySum final : public HostRoutine {
 public:
  FaultySum(const Collective& sum, double factor, std::unique_ptr<Routine> exchange)
      : sum_(sum), factor_(factor), exchange_(std::move(exchange)) {}

  void start() override {
    sum_.type == DataType::Float64 ? scale<double>() : scale<float>();
    if (exchange_) task().start();
  }
  bool finished() override { return !exchange_ || task().finished(); }

 private:
  HostTask& task() { return dynamic_cast<HostTask&>(*exchange_); }

  template <class T>
  void scale() {
    for (Index i = 0; i < sum_.count; ++i) {
      static_cast<T*>(sum_.destination)[i] = static_cast<const T*>(sum_.source)[i] * factor_;
    }
  }

  Collective sum_;
  double factor_;
  std::unique_ptr<Routine> exchange_;
};

struct Fault {
  Purpose purpose;
  double factor;
  bool exchanges;
};

class FaultyTransport final : public Transport {
 public:
  FaultyTransport(Device& device, std::optional<Fault> fault, std::map<Purpose, int>& planned)
      : real_(world().split(0)), fault_(fault), planned_(planned) {
    real_->bind(device, Backend::Mpi);
  }

  std::string description() const override { return "faulty"; }

  std::unique_ptr<Routine> plan(const Collective& sum) override {
    if (sum.kind != Collective::Kind::AllReduce) return real_->plan(sum);
    ++planned_[purpose_of(sum)];
    if (!fault_ || purpose_of(sum) != fault_->purpose) return real_->plan(sum);
    Collective in_place = sum;
    in_place.source = sum.destination;
    return std::make_unique<FaultySum>(sum, fault_->factor,
                                       fault_->exchanges ? real_->plan(in_place) : nullptr);
  }

 private:
  std::unique_ptr<ProcessGroup> real_;
  std::optional<Fault> fault_;
  std::map<Purpose, int>& planned_;
};

class RepeatingMasks final : public ForwardingDevice {
 public:
  using ForwardingDevice::plan;

  std::unique_ptr<Routine> plan(const KernelCall& original) override {
    KernelCall call = original;
    if (auto* fill = std::get_if<RandomFill>(&call.kernel)) fill->first_sample = 0;
    return ForwardingDevice::plan(call);
  }
};

struct Comparison : SmoothProject {
  Context rank_with(std::unique_ptr<Device> device, std::optional<Fault> fault = std::nullopt) {
    Context context(world(), std::move(device));
    context.world.bind(std::make_unique<FaultyTransport>(*context.device, fault, planned));
    return context;
  }

  // On the rank where it is largest. A run that turns NaN is infinitely far.
  double distance_from_one_rank(const Context& context, const std::string& changes = "") const {
    const SolverConfig settings = config(fmt::format("global_batch_size: {} {}", kBatch, changes));
    double own = INFINITY;
    try {
      own = distance(train(settings, context, {.compile = {.bucket_floats = 128}}),
                     train(settings, make_context("cpu")));
    } catch (const Error& error) {
      expect_mentions(error.what(), {"the loss is"});
    }
    const double largest = std::ranges::max(all_gather(context.world, own));
    BOOST_TEST_MESSAGE("distance: " << largest);
    return largest;
  }

  double distance_with(Fault fault) {
    return distance_from_one_rank(rank_with(make_cpu_device(1), fault));
  }

  std::map<Purpose, int> planned;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(planted_faults, Comparison)

BOOST_AUTO_TEST_CASE(a_harmless_plant_passes) {
  BOOST_TEST(distance_with({Purpose::Statistics, 1, true}) <= 1e-5);
}

BOOST_AUTO_TEST_CASE(no_forward_batch_norm_collective) {
  BOOST_TEST(distance_with({Purpose::Statistics, 1.0 * world().size(), false}) > kNoticed);
}

BOOST_AUTO_TEST_CASE(no_backward_batch_norm_collective) {
  BOOST_TEST(distance_with({Purpose::StatisticsGradient, 1.0 * world().size(), false}) > kNoticed);
}

BOOST_AUTO_TEST_CASE(statistics_averaged_per_rank) {
  const Part own(kBatch, world().rank(), world().size());
  const double equal_weight =
      1.0 * kBatch / world().size() / static_cast<double>(own.end - own.first);
  BOOST_TEST(distance_with({Purpose::Statistics, equal_weight, true}) > kNoticed);
}

BOOST_AUTO_TEST_CASE(loss_averaged_per_rank) {
  BOOST_TEST(distance_with({Purpose::LossDivisor, 1.0 * world().size(), false}) > kNoticed);
}

BOOST_AUTO_TEST_CASE(dropout_masks_repeated_across_ranks) {
  BOOST_TEST(distance_from_one_rank(rank_with(std::make_unique<RepeatingMasks>())) > kNoticed);
}

// The race leaves each rank another report, so a solver would end on only some of them.
BOOST_AUTO_TEST_CASE(a_bucket_that_does_not_wait_for_its_gradients) {
  const auto gradients = [](Context context) {
    TestNet test(parse_net(read_text("net.prototxt")), std::move(context),
                 {.net = {.global_batch = kBatch}, .compile = {.bucket_floats = 128}});
    test.runner.run({.mode = Mode::Backward});
    const ParameterStore& parameters = test.net.parameters();
    return test.net.executor().download(parameters.gradients(), parameters.trainable_floats());
  };
  const std::vector<float> alone = gradients(make_context("cpu"));
  BOOST_TEST(distance(gradients(rank_with(make_shuffled_device({}))), alone) <= 1e-5);
  const double own =
      distance(gradients(rank_with(make_shuffled_device({.deaf_stream = 1}))), alone);
  BOOST_TEST(std::ranges::max(all_gather(world(), own)) > kNoticed);
}

// The upload of a later batch overwrites one that has not been read. A rank that waits for others
// lets its device catch up, so only one that is alone gets far enough ahead.
BOOST_AUTO_TEST_CASE(an_input_buffer_reused_too_early) {
  const auto distance_with = [&](const Shuffling& shuffling) {
    Context alone = make_context("cpu");
    alone.device = make_shuffled_device(shuffling);
    return distance_from_one_rank(alone, "iter_size: 4");
  };
  BOOST_TEST(distance_with({}) <= 1e-5);
  BOOST_TEST(distance_with({.deaf_stream = 2}) > kNoticed);
}

BOOST_AUTO_TEST_CASE(batch_norm_takes_one_collective_a_direction_and_none_in_a_test) {
  const Context context = rank_with(make_cpu_device(1));
  train(config("max_iter: 1 test_interval: 1 test_iter: 1"), context,
        {.compile = {.bucket_floats = 128}});
  BOOST_TEST(planned[Purpose::Statistics] == 2);
  BOOST_TEST(planned[Purpose::StatisticsGradient] == 2);
  BOOST_TEST(planned[Purpose::Bucket] > 2);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
