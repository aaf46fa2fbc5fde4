// What is decided about a matrix product before cuBLASLt sees it.
#include "device/cuda/product_parts.h"

#include <boost/test/unit_test.hpp>

namespace lockstep::cuda {

BOOST_AUTO_TEST_CASE(the_parts_of_a_large_batch_cover_it_once) {
  constexpr Index kBatch = 150000;
  std::vector<std::uint16_t> left(kBatch * 2 * 5);
  std::vector<std::uint16_t> right(kBatch * 5 * 3);
  std::vector<std::uint16_t> result(kBatch * 2 * 3);
  std::vector<std::uint16_t> addend(result.size());
  Index done = 0;
  for (const MatrixProduct& part : parts_of({2,
                                             3,
                                             5,
                                             left.data(),
                                             false,
                                             right.data(),
                                             true,
                                             result.data(),
                                             Precision::Bf16,
                                             kBatch,
                                             {.addend = {addend.data(), DataType::BFloat16}}})) {
    BOOST_TEST(part.batch <= 65535);
    BOOST_TEST(part.left == &left[done * 10]);
    BOOST_TEST(part.right == &right[done * 15]);
    BOOST_TEST(part.result == &result[done * 6]);
    BOOST_TEST(part.epilogue.addend.address == &addend[done * 6]);
    done += part.batch;
  }
  BOOST_TEST(done == kBatch);
}

BOOST_AUTO_TEST_CASE(a_batch_is_as_aligned_as_its_worst_matrix) {
  alignas(256) static const std::array<char, 256> kMemory{};
  MatrixProduct product{.precision = Precision::Bf16};
  BOOST_TEST(alignment_of(kMemory.data(), 197 * 197, product) == 256U);
  product.batch = 2;
  BOOST_TEST(alignment_of(kMemory.data(), 197 * 197, product) == 2U);
  BOOST_TEST(alignment_of(kMemory.data(), 197 * 64, product) == 128U);
  BOOST_TEST(alignment_of(&kMemory[16], 197 * 64, product) == 16U);
}

BOOST_AUTO_TEST_CASE(a_ceiling_or_an_addend_of_another_type_is_left_to_our_kernel) {
  float number = 0;
  const auto fuses = [](Precision precision, const Epilogue& epilogue) {
    return can_fuse_epilogue({.precision = precision, .epilogue = epilogue});
  };
  BOOST_TEST(fuses(Precision::Tf32, {&number, &number, true}));
  BOOST_TEST(fuses(Precision::Bf16, {&number, {&number, DataType::BFloat16}, true}));
  BOOST_TEST(!fuses(Precision::Bf16, {&number, &number, true}));
  BOOST_TEST(!fuses(Precision::Tf32, {&number, {}, true, 6}));
}

}  // namespace lockstep::cuda
