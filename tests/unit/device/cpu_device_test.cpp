#include "device/cpu/cpu_device.h"

#include <dlfcn.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>

#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
BOOST_AUTO_TEST_SUITE(cpu_device)

// 29 channels take every width of pack, and 2100 outputs take several strips.
BOOST_AUTO_TEST_CASE(instruction_sets_and_threads_agree) {
  const std::string net = R"(
    layer { name: "x" type: "DummyData" top: "x"
            dummy_data_param { shape { dim: [6, 29, 9, 7] } data_filler { type: "gaussian" } } }
    layer { name: "bn" type: "BN" bottom: "x" top: "x" bn_param { slope_filler { value: 1 } } }
    layer { name: "pool" type: "Pooling" bottom: "x" top: "pool"
            pooling_param { pool: AVE kernel_size: 3 stride: 2 } }
    layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
            inner_product_param { num_output: 2100 weight_filler { type: "xavier" } } }
    layer { name: "softmax" type: "Softmax" bottom: "fc" top: "p" }
    layer { name: "loss" type: "EuclideanLoss" bottom: "p" bottom: "fc" loss_weight: 0.01 })";
  const auto run = [&](int threads, InstructionSet instructions) {
    return TestNet(parse_net(net), {solo(), make_cpu_device(threads, instructions)}).backward();
  };
  const Tensors expected = run(1, InstructionSet::Baseline);
  BOOST_TEST(expected.size() == 6U);
  for (const InstructionSet instructions : supported_instruction_sets()) {
    for (const int threads : {1, 2, 5}) {
      for (const auto& [name, values] : run(threads, instructions)) {
        expect_close(values, expected.at(name), 1e-5, name);
      }
    }
  }
}

// The product is deep enough for oneDNN to move the stack.
BOOST_AUTO_TEST_CASE(no_signal_handler_runs_on_a_stack_in_the_heap) {
  static std::atomic<int> handled, misplaced;
  static thread_local const char* known_frame = nullptr;
  const auto handler = std::signal(SIGALRM, [](int /*signal*/) {
    const auto* frame = static_cast<const char*>(__builtin_frame_address(0));
    ++handled;
    if (known_frame != nullptr && std::abs(known_frame - frame) > 1 << 20) ++misplaced;
  });
  known_frame = static_cast<const char*>(__builtin_frame_address(0));

  const std::string net = input("x", {32, 800}) + R"(layer { name: "fc" type: "InnerProduct"
      bottom: "x" top: "y" loss_weight: 1 inner_product_param { num_output: 500 } })";
  const itimerval often{{0, 300}, {0, 300}}, never{};
  for (const int threads : {1, 2}) {
    TestNet test(parse_net(net), {solo(), make_cpu_device(threads)});
    const auto program =
        test.net.compile({.mode = Mode::Backward, .kept_gradients = {test.top("x")}});
    setitimer(ITIMER_REAL, &often, nullptr);
    for (const int enough = handled + 30; handled < enough;) test.net.run(*program);
    setitimer(ITIMER_REAL, &never, nullptr);
  }
  std::signal(SIGALRM, handler);
  BOOST_TEST(misplaced == 0);
}

BOOST_AUTO_TEST_CASE(the_caller_keeps_its_own_count_of_openmp_threads) {
  const auto threads = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  const std::string net = input("x", {2, 3}) + R"(layer { name: "fc" type: "InnerProduct"
      bottom: "x" top: "y" inner_product_param { num_output: 5 } })";
  const int before = threads();
  TestNet(parse_net(net), {solo(), make_cpu_device(before == 1 ? 2 : 1)}).forward();
  BOOST_TEST(threads() == before);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
