// Every kernel on the GPU against the CPU. Their arithmetic has its own tests.
#include <set>

#include "device/cuda/typed_kernels.h"
#include "support/devices.h"
#include "support/expect.h"
#include "unit/device/kernel_examples.h"

namespace lockstep::test {
namespace {

std::vector<ExampleArrays::DeviceTensor> results_of_examples(const std::string& device,
                                                             Index channels) {
  const Context context = make_context(device);
  ExampleArrays arrays(*context.device);
  for (const KernelCall& call : kernel_examples(arrays, channels)) arrays.run(call);
  return arrays.read();
}

// The devices' exponentials differ in their last bits, which can tip a rounding to 16 bits.
bool is_same_result(double actual, double expected, DataType type) {
  const double error = std::abs(actual - expected);
  const double one_rounding = type == DataType::BFloat16 ? 0x1p-7 * std::abs(expected) : 0;
  return actual == expected || error <= one_rounding + 1e-5 * (1 + std::abs(expected));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(kernels)

BOOST_AUTO_TEST_CASE(every_kernel_has_an_example) {
  const Context context = make_context("cpu");
  ExampleArrays arrays(*context.device);
  std::set<std::size_t> covered;
  for (const KernelCall& call : kernel_examples(arrays, 1)) covered.insert(call.kernel.index());
  for (std::size_t index = 0; index < std::variant_size_v<Kernel>; ++index) {
    BOOST_TEST(covered.contains(index), "kernel_examples.cpp needs a call of kernel " << index);
  }
}

BOOST_AUTO_TEST_CASE(every_kernel_with_typed_forms_has_an_example_that_takes_one) {
  const Context context = make_context("cpu");
  ExampleArrays arrays(*context.device);
  std::set<std::size_t> able;
  std::set<std::size_t> typed;
  for (const KernelCall& call : kernel_examples(arrays, cuda::kWidePack)) {
    const auto note = [&]<class Kernel>(const Kernel& kernel) {
      if constexpr (cuda::HasTypedForms<Kernel>) {
        able.insert(call.kernel.index());
        if (cuda::typed_form_for(kernel, call.domain)) typed.insert(call.kernel.index());
      }
    };
    std::visit(note, call.kernel);
  }
  BOOST_TEST(!typed.empty());
  BOOST_TEST(typed == able, boost::test_tools::per_element());
}

// The last counts of channels take the typed forms.
BOOST_AUTO_TEST_CASE(every_kernel_gives_what_the_cpu_gives,
                     *boost::unit_test::precondition(has_gpu)) {
  for (const Index channels : {1, 7, 36, 40}) {
    const auto expected = results_of_examples("cpu", channels);
    const auto actual = results_of_examples("gpu", channels);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const auto agree = [&](double a, double b) { return is_same_result(a, b, expected[i].type); };
      const auto [own, other] = std::ranges::mismatch(actual[i].values, expected[i].values, agree);
      const bool agrees = own == actual[i].values.end();
      BOOST_TEST(agrees, channels << " channels: array " << i << " has " << (agrees ? 0 : *own)
                                  << " for " << (agrees ? 0 : *other));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
