// The real kernels, emulated, against plain loops that call them an element at a time. Their
// arithmetic has its own tests, on the CPU.
#include <boost/test/unit_test.hpp>
#include <set>

#include "emulator.h"
#include "kernel_examples.h"

namespace lockstep::cuda {
namespace {

template <class Kernel>
void run_in_plain_loops(const Kernel& kernel, Domain domain) {
  for (Index group = 0; group < domain.groups; ++group) {
    const auto for_each_element = [&](auto visit) {
      for (Index row = group * domain.rows; row < (group + 1) * domain.rows; ++row) {
        for (Index column = 0; column < domain.columns; ++column) visit(row, column);
      }
    };
    if constexpr (Kernel::kSkeleton == Skeleton::Map) {
      for_each_element([&](Index row, Index column) { kernel(row)(Lanes<1>{column}); });
    } else {
      const Index count = Kernel::kSkeleton == Skeleton::ReduceRows ? domain.columns : 1;
      std::vector totals(count, empty_totals<Kernel>());
      for_each_element([&](Index row, Index column) {
        Accumulator<Kernel, 1> element;
        element.add(kernel(row)(Lanes<1>{column}));
        element.flush(&totals[column % count], 0);
      });
      for (Index i = 0; i < count; ++i) kernel.finish(group, i, totals[i]);
    }
  }
}

bool agree(const auto& arrays, const auto& expected) {
  const auto close = [](double a, double b) { return std::abs(a - b) <= 1e-5 * (1 + std::abs(b)); };
  return std::ranges::equal(arrays, expected, [&](const auto& array, const auto& other) {
    return std::ranges::equal(array, other, close);
  });
}

}  // namespace

BOOST_AUTO_TEST_CASE(every_kernel_has_an_example) {
  ExampleArrays arrays;
  std::set<std::size_t> covered;
  for (const KernelCall& call : kernel_examples(arrays, 1)) covered.insert(call.kernel.index());
  for (std::size_t index = 0; index < std::variant_size_v<Kernel>; ++index) {
    BOOST_TEST(covered.contains(index), "kernel_examples.cpp needs a call of kernel " << index);
  }
}

BOOST_AUTO_TEST_CASE(every_kernel_gives_what_plain_loops_give) {
  for (const Index channels : {1, 7, 36}) {
    for (const Order order : kOrders) {
      ExampleArrays emulated;
      ExampleArrays looped;
      const std::vector<KernelCall> calls = kernel_examples(emulated, channels);
      const std::vector<KernelCall> twins = kernel_examples(looped, channels);
      for (std::size_t i = 0; i < calls.size(); ++i) {
        const Domain domain = calls[i].domain;
        std::visit([&](const auto& kernel) { Emulator{order}.run(kernel, domain); },
                   calls[i].kernel);
        std::visit([&](const auto& kernel) { run_in_plain_loops(kernel, domain); },
                   twins[i].kernel);
        BOOST_TEST_INFO_SCOPE("example " << i << ", " << channels << " channels, " << order);
        BOOST_TEST_REQUIRE(agree(emulated.float_arrays, looped.float_arrays));
        BOOST_TEST_REQUIRE(agree(emulated.double_arrays, looped.double_arrays));
      }
    }
  }
}

}  // namespace lockstep::cuda
