#include "device/cpu/cpu_device.h"

#include <dlfcn.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "device/cpu/parallel_region.h"
#include "kernels/typed_pointer.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

// Halves this thread's regions a number of times, for as long as it lives.
struct ThrottledRegions {
  explicit ThrottledRegions(int halvings) {
    using namespace std::chrono_literals;
    cpu::own_throttle() = {};
    for (int i = 0; i < halvings; ++i)
      cpu::own_throttle().record(std::chrono::steady_clock::now(), 1h, 1h);
  }
  ThrottledRegions(const ThrottledRegions&) = delete;
  ThrottledRegions& operator=(const ThrottledRegions&) = delete;
  ~ThrottledRegions() { cpu::own_throttle() = {}; }
};

// Multiplies matrices of -1, 0 and 1, whose sums are exact in any order, and counts wrong elements.
Index wrong_elements_of(MatrixProduct product, Device& device, std::mt19937& random) {
  const Index rows = product.rows, columns = product.columns, depth = product.depth;
  const DataType type = storage_of(product.precision);
  std::array<std::vector<float>, 3> memory;
  const auto filled = [&](int array, Index count) {
    memory.at(array).resize(product.batch * count);
    const TypedPointer values(memory.at(array).data(), type);
    for (Index i = 0; i < product.batch * count; ++i)
      values.set(i, static_cast<float>(random() % 3) - 1);
    return values;
  };
  const TypedPointer left = filled(0, rows * depth);
  const TypedPointer right = filled(1, depth * columns);
  const TypedPointer result = filled(2, rows * columns);
  product.left = left.address;
  product.right = right.address;
  product.result = result.address;
  const auto routine = device.plan(product);
  const Buffer workspace = device.allocate(routine->workspace_bytes(), Memory::Device);
  routine->enqueue(*device.make_stream(Priority::Normal), workspace.get());

  Index wrong = 0;
  for (Index i = 0; i < product.batch * rows * columns; ++i) {
    const Index matrix = i / (rows * columns), row = i / columns % rows, column = i % columns;
    float sum = 0;
    for (Index k = 0; k < depth; ++k) {
      const Index in_left = product.left_transposed ? k * rows + row : row * depth + k;
      const Index in_right = product.right_transposed ? column * depth + k : k * columns + column;
      sum += left[matrix * rows * depth + in_left] * right[matrix * depth * columns + in_right];
    }
    if (result[i] != sum) ++wrong;
  }
  return wrong;
}

}  // namespace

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

// The shapes are cut by rows, by columns, by both, by matrices, and into blocks of a single column.
BOOST_AUTO_TEST_CASE(the_blocks_of_a_product_cover_it) {
  std::mt19937 random(1);
  const std::array<std::array<Index, 4>, 6> shapes{{{1, 301, 7, 50},
                                                    {1, 1, 1030, 99},
                                                    {1, 70, 65, 23},
                                                    {7, 21, 19, 37},
                                                    {2, 5, 90, 112},
                                                    {1, 2, 17, 3000}}};
  const auto device = make_cpu_device(6);
  for (const Precision precision : {Precision::Fp32, Precision::Bf16}) {
    for (const auto& [batch, rows, columns, depth] : shapes) {
      for (const int transposed : {0, 1, 2, 3}) {
        const MatrixProduct product{.rows = rows,
                                    .columns = columns,
                                    .depth = depth,
                                    .left_transposed = transposed % 2 == 1,
                                    .right_transposed = transposed >= 2,
                                    .precision = precision,
                                    .batch = batch};
        BOOST_TEST(wrong_elements_of(product, *device, random) == 0,
                   fmt::format("{} of {} x {}, case {}", batch, rows, columns, transposed));
      }
    }
  }
}

// The net has each algorithm of convolution, sums over rows and over columns, and deep products.
BOOST_AUTO_TEST_CASE(a_busy_machine_changes_no_bit) {
  const auto convolution = [](const char* bottom, const char* top, const char* fields) {
    return fmt::format(R"(layer {{ name: "{1}" type: "Convolution" bottom: "{0}" top: "{1}"
        convolution_param {{ num_output: 32 {2} weight_filler {{ type: "xavier" }} }} }})",
                       bottom, top, fields);
  };
  const std::string layers =
      convolution("x", "direct", "kernel_size: 1") +
      convolution("direct", "winograd", "kernel_size: 3 pad: 1") +
      convolution("winograd", "depthwise", "kernel_size: 3 pad: 1 group: 32") +
      convolution("depthwise", "y", "kernel_size: 3 group: 2") + R"(
    layer { name: "bn" type: "BN" bottom: "y" top: "y" bn_param { slope_filler { value: 1 } } }
    layer { name: "fc" type: "InnerProduct" bottom: "y" top: "fc"
            inner_product_param { num_output: 40 weight_filler { type: "xavier" } } }
    layer { name: "squares" type: "Reduction" bottom: "y" top: "squares" loss_weight: 0.01
            reduction_param { operation: SUMSQ } }
    layer { name: "loss" type: "Reduction" bottom: "fc" top: "loss" loss_weight: 1
            reduction_param { operation: SUMSQ } })";
  for (const int batch : {1, 3, 10}) {
    const std::string data = fmt::format(R"(layer {{ name: "x" type: "DummyData" top: "x"
        dummy_data_param {{ shape {{ dim: [{}, 8, 12, 12] }} data_filler {{ type: "gaussian" }} }} }})",
                                         batch);
    TestNet test(parse_net(data + layers), {solo(), make_cpu_device(5)});
    const auto run = [&](int halvings) {
      const ThrottledRegions throttled(halvings);
      return test.backward();
    };
    const Tensors expected = run(0);
    for (const int halvings : {1, 3}) {
      for (const auto& [name, values] : run(halvings))
        expect_close(values, expected.at(name), 0, name);
    }
  }
}

// A thread that sleeps is off its core, like one that another program has displaced.
BOOST_AUTO_TEST_CASE(a_region_that_waits_for_a_thread_without_a_core_gets_fewer_threads) {
  const ThrottledRegions fresh(0);
  const auto caller = std::this_thread::get_id();
  bool is_alone = false;
  for (int region = 0; region < 200 && !is_alone; ++region) {
    cpu::parallel_shares(2, [&](int share) {
      if (share == 0) return;
      is_alone = std::this_thread::get_id() == caller;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    });
  }
  BOOST_TEST(is_alone);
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

BOOST_AUTO_TEST_CASE(the_caller_keeps_its_own_settings_of_openmp) {
  const auto threads = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  const auto is_dynamic = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_dynamic"));
  const auto set_dynamic = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_dynamic"));
  const std::string net = input("x", {2, 3}) + R"(layer { name: "fc" type: "InnerProduct"
      bottom: "x" top: "y" inner_product_param { num_output: 5 } })";
  const int before = threads();
  const int was_dynamic = is_dynamic();
  set_dynamic(1);
  TestNet(parse_net(net), {solo(), make_cpu_device(before == 1 ? 2 : 1)}).forward();
  BOOST_TEST(threads() == before);
  BOOST_TEST(is_dynamic() == 1);
  set_dynamic(was_dynamic);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
