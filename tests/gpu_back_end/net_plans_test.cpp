// cuDNN plans for every convolution that real nets ask their device for.
#include <boost/test/unit_test.hpp>
#include <filesystem>
#include <set>

#include "compiler/rewrites.h"
#include "gpu_back_end/planning.h"
#include "net/net.h"
#include "support/files.h"
#include "support/forwarding_device.h"

namespace lockstep::cuda {
namespace {

namespace fs = std::filesystem;

// The CPU, except that it notes convolutions instead of planning them.
class RecordingDevice final : public test::ForwardingDevice {
 public:
  using ForwardingDevice::plan;

  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                const ConvolutionArrays& arrays) override {
    for (const void* array : {arrays.input, arrays.weights, arrays.output}) {
      BOOST_TEST(reinterpret_cast<std::uintptr_t>(array) % kCudnnAlignment == 0);
    }
    ConvolutionProblem forward = problem;
    forward.pass = ConvolutionPass::Forward;
    convolutions.insert(forward);
    return std::make_unique<Nothing>();
  }

  std::set<ConvolutionProblem> convolutions;

 private:
  struct Nothing final : Routine {
    void enqueue(Stream& /*stream*/, void* /*workspace*/) override {}
  };
};

void expect_plans_for(const fs::path& net_file) {
  BOOST_TEST_INFO_SCOPE(net_file);
  const auto world = make_single_rank_group();
  auto recorder = std::make_unique<RecordingDevice>();
  const RecordingDevice& device = *recorder;
  const Context context(*world, std::move(recorder));
  Net net(select_layers(read_net(net_file), proto::TRAIN), context,
          {.compile = {.precision = Precision::Fp32}});
  net.allocate();
  net.compile({.mode = Mode::Backward});

  BOOST_TEST(!device.convolutions.empty());
  for (const auto& problem : device.convolutions) BOOST_TEST(planning_fault(problem) == "");
}

}  // namespace

BOOST_AUTO_TEST_CASE(the_benchmark_nets_have_plans) {
  for (const std::string name : {"lenet", "resnet20", "resnet50", "mobilenet_v2"}) {
    expect_plans_for(test::data_folder() / "benchmarks" / (name + ".prototxt"));
  }
}

BOOST_AUTO_TEST_CASE(the_golden_convolutions_have_plans) {
  int cases = 0;
  for (const std::string& name : test::entries_of("golden/layers")) {
    if (!name.starts_with("Convolution-") && !name.starts_with("Deconvolution-")) continue;
    expect_plans_for(test::data_folder() / "golden/layers" / name / "net.prototxt");
    ++cases;
  }
  BOOST_TEST(cases > 0);
}

}  // namespace lockstep::cuda
