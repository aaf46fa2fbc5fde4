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

void expect_agreement(const auto& arrays, const auto& expected, double tolerance) {
  const auto close = [=](double a, double b) {
    return std::abs(a - b) <= tolerance * (1 + std::abs(b));
  };
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    BOOST_TEST(std::ranges::equal(arrays[i], expected[i], close),
               "array " << i << " of those with " << sizeof arrays[i][0] << " bytes an element");
  }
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

BOOST_AUTO_TEST_CASE(every_kernel_with_wide_packs_has_an_example_that_takes_them) {
  ExampleArrays arrays;
  std::set<std::size_t> able;
  std::set<std::size_t> wide;
  for (const KernelCall& call : kernel_examples(arrays, kWidePack)) {
    const auto note = [&]<class Kernel>(const Kernel& kernel) {
      if (HasWidePacks<Kernel>) able.insert(call.kernel.index());
      if (lanes_for(kernel, call.domain) == kWidePack) wide.insert(call.kernel.index());
    };
    std::visit(note, call.kernel);
  }
  BOOST_TEST(!wide.empty());
  BOOST_TEST(wide == able, boost::test_tools::per_element());
}

// The last count of channels takes the wide packs.
BOOST_AUTO_TEST_CASE(every_kernel_gives_what_plain_loops_give) {
  for (const Index channels : {1, 7, 36, 40}) {
    ExampleArrays looped;
    for (const KernelCall& call : kernel_examples(looped, channels))
      std::visit([&](const auto& kernel) { run_in_plain_loops(kernel, call.domain); }, call.kernel);
    for (const Order order : kOrders) {
      ExampleArrays emulated;
      for (const KernelCall& call : kernel_examples(emulated, channels))
        std::visit([&](const auto& kernel) { Emulator{order}.run(kernel, call.domain); },
                   call.kernel);
      BOOST_TEST_INFO_SCOPE(channels << " channels, " << order);
      expect_agreement(emulated.float_arrays, looped.float_arrays, 1e-5);
      expect_agreement(emulated.double_arrays, looped.double_arrays, 1e-5);
      expect_agreement(emulated.byte_arrays, looped.byte_arrays, 0);
      expect_agreement(emulated.narrow_arrays, looped.narrow_arrays, 0);
    }
  }
}

}  // namespace lockstep::cuda
