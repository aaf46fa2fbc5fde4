// The memory that a run plans, against what it takes.
#include <fstream>
#include <regex>

#include "support/devices.h"
#include "support/expect.h"
#include "support/forwarding_device.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

class PeakDevice final : public ForwardingDevice {
 public:
  Buffer allocate(Index bytes, Memory memory) override {
    const Buffer buffer = ForwardingDevice::allocate(bytes, memory);
    peak = std::max(peak, held_ += bytes);
    return {buffer.get(), [this, buffer, bytes](std::byte*) { held_ -= bytes; }};
  }

  Index peak = 0;

 private:
  Index held_ = 0;
};

constexpr const char* kFields = "max_iter: 2 display: 1 test_interval: 1 type: 'Adam' ";

double peak_mebibytes(const SolverConfig& config) {
  const Context context{solo(), std::make_unique<PeakDevice>()};
  train(config, context);
  return static_cast<double>(dynamic_cast<PeakDevice&>(*context.device).peak) / (1 << 20);
}

// Empty if it trains.
std::string refusal(const SolverConfig& config, double mebibytes) {
  Context context = make_context("cpu");
  context.memory_bytes = static_cast<Index>(mebibytes * (1 << 20));
  try {
    train(config, context);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

double number_in(const std::string& text, const char* pattern) {
  std::smatch match;
  BOOST_TEST_REQUIRE(std::regex_search(text, match, std::regex(pattern)), text);
  return std::stod(match[1]);
}

double planned_mebibytes(const SolverConfig& config) {
  return number_in(refusal(config, 0), "of a rank: ([\\d.]+) MiB");
}

// Its table and its head have 50,000 rows each, or share them.
std::string large_vocabulary(bool is_tied, const char* loss) {
  return fmt::format(R"(
    layer {{ name: "data" type: "DummyData" top: ["ids", "labels"]
             dummy_data_param {{ shape {{ dim: [1, 32] }} shape {{ dim: [1, 32] }} }} }}
    layer {{ name: "embed" type: "Embed" bottom: "ids" top: "x" param {{ name: "table" }}
             embed_param {{ input_dim: 50000 num_output: 256 bias_term: false }} }}
    layer {{ name: "head" type: "InnerProduct" bottom: "x" top: "logits" param {{ name: "{}" }}
             inner_product_param {{ axis: 2 num_output: 50000 }} }}
    layer {{ name: "loss" top: "loss" loss_weight: 1 {} }})",
                     is_tied ? "table" : "head", loss);
}

// The CPU widens FP16 always, and BF16 unless it has instructions for that type.
void expect_16_bits_to_take_at_most(double share, const std::string& net, int batch) {
  const Scratch scratch;
  std::ofstream("net.prototxt") << net;
  std::ofstream("solver.prototxt")
      << "net: 'net.prototxt' base_lr: 0.1 lr_policy: 'fixed' max_iter: 1 "
         "snapshot_after_train: false";
  const auto planned = [&](const char* precision) {
    return planned_mebibytes(SolverConfig(
        "solver.prototxt", fmt::format("precision: {} global_batch_size: {}", precision, batch)));
  };
  const double limit = share * planned("FP32");
  BOOST_TEST(planned("FP16") <= limit);
  if (make_cpu_device(1)->supports_mixed_types(DataType::BFloat16))
    BOOST_TEST(planned("BF16") <= limit);
}

SolverConfig with_batch(const SmoothProject& project, double batch, const std::string& more = "") {
  return project.config(fmt::format("{} global_batch_size: {} {}", kFields, batch, more));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(memory)

BOOST_AUTO_TEST_CASE(the_plan_matches_the_peak) {
  const SmoothProject project;
  project.replace("num_output: 8", "num_output: 256");
  for (const char* more :
       {"", "recompute: true", "precision: BF16", "ema_decay: 0.9 iter_size: 2"}) {
    const SolverConfig config = with_batch(project, 200, more);
    const double planned = planned_mebibytes(config);
    const double peak = peak_mebibytes(config);
    BOOST_TEST(std::abs(planned / peak - 1) < 0.05, more << ": " << planned << " and " << peak);
  }
}

BOOST_AUTO_TEST_CASE(a_large_vocabulary_takes_no_more_in_16_bits) {
  for (const bool is_tied : {false, true}) {
    for (const char* loss :
         {"type: 'SoftmaxWithLoss' bottom: ['logits', 'labels'] softmax_param { axis: -1 }",
          "type: 'Reduction' bottom: 'logits'"}) {
      BOOST_TEST_INFO_SCOPE((is_tied ? "tied, " : "") << loss);
      expect_16_bits_to_take_at_most(1, large_vocabulary(is_tied, loss), 1);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_convolutional_net_takes_less_in_16_bits) {
  const auto net = [](const std::string& name) {
    return read_text(data_folder() / "benchmarks" / (name + ".prototxt"));
  };
  expect_16_bits_to_take_at_most(1, net("lenet"), 64);
  expect_16_bits_to_take_at_most(1, net("resnet20"), 2);
  expect_16_bits_to_take_at_most(0.6, net("resnet20"), 128);
}

BOOST_AUTO_TEST_CASE(a_plan_past_the_limit_gives_the_largest_batch_that_fits) {
  const SmoothProject project;
  const double batch =
      number_in(refusal(with_batch(project, 1e5), 4), "A batch of (\\d+) a rank fits");
  BOOST_TEST(refusal(with_batch(project, batch), 4) == "");
  BOOST_TEST(refusal(with_batch(project, std::ceil(1.05 * batch)), 4) != "");
}

BOOST_DATA_TEST_CASE(sharing_and_recomputing_change_no_weight, available_devices(), device) {
  const SmoothProject project;
  const std::string fields = "deterministic: true test_interval: 5 ";
  const Run apart =
      train(project.config(fields), make_context(device), {.compile = {.reuse_memory = false}});
  for (const char* more : {"", "recompute: true"})
    BOOST_TEST(distance(train(project.config(fields + more), make_context(device)), apart) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
