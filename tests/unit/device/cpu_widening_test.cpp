// The CPU's products and attention on 16-bit arrays. Convolutions are in cpu_convolution_test.cpp.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "device/cpu/cpu_device.h"
#include "device/cpu/method_routine.h"
#include "device/cpu/row_copy.h"
#include "device/packed_weights.h"
#include "support/rounded_array.h"

namespace lockstep::test {
namespace {

std::vector<double> plain_product(const MatrixProduct& product, const std::vector<float>& left,
                                  const std::vector<float>& right) {
  const Index rows = product.rows, columns = product.columns, depth = product.depth;
  std::vector<double> sums(product.batch * rows * columns);
  for (Index i = 0; i < std::ssize(sums); ++i) {
    const Index matrix = i / (rows * columns), row = i / columns % rows, column = i % columns;
    const float* const a = &left[matrix * rows * depth];
    const float* const b = &right[matrix * depth * columns];
    double sum = 0;
    for (Index k = 0; k < depth; ++k) {
      sum += double{a[product.left_transposed ? k * rows + row : row * depth + k]} *
             b[product.right_transposed ? column * depth + k : k * columns + column];
    }
    sums[i] = sum;
  }
  return sums;
}

// Adds a bias and an addend, rectifies and rounds, unless the product accumulates.
void check_widened_product(MatrixProduct product, Device& device, std::mt19937& random) {
  const auto array = [&](Index count, bool is_wide) {
    return RoundedArray(product.batch * count, storage_of(product.precision), is_wide, random);
  };
  const RoundedArray left = array(product.rows * product.depth, product.wide.left);
  const RoundedArray right = array(product.depth * product.columns, product.wide.right);
  const RoundedArray addend = array(product.rows * product.columns, product.wide.result);
  const RoundedArray bias = array(product.columns, true);
  RoundedArray result = addend;
  if (!product.accumulates) {
    result.fill_with_nans();
    product.epilogue = {bias.pointer().floats(), addend.pointer(), true};
    product.rounds_result = product.wide.result;
  }
  std::vector<double> expected = plain_product(product, left.rounded, right.rounded);
  for (Index i = 0; double& value : expected) {
    value += addend.pointer()[i];
    if (!product.accumulates) value = std::max(value + bias.pointer()[i % product.columns], 0.0);
    ++i;
  }
  product.left = left.pointer().address;
  product.right = right.pointer().address;
  product.result = result.pointer().address;
  run_in_new_workspace(*device.plan(product), device);
  BOOST_TEST(result.count_far_from(expected, !product.accumulates) == 0);
  BOOST_TEST(result.fits_16_bits() == !product.accumulates);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu_widening)

// The floats have each pattern in their high bits, with low bits around the ties of both types.
BOOST_AUTO_TEST_CASE(vectors_convert_as_single_numbers_do) {
  constexpr Index kCount = 1 << 16;
  const auto is_same = [](float a, float b) {
    return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b);
  };
  for (const InstructionSet instructions : supported_instruction_sets()) {
    cpu::CopyRows* const copy =
        cpu::with_width(width_of(instructions),
                        []<int Width>() -> cpu::CopyRows* { return cpu::copy_rows<Width>; });
    for (const DataType type : {DataType::BFloat16, DataType::Float16}) {
      std::vector<float> floats(kCount), widened(kCount), rounded(kCount);
      std::vector<std::uint16_t> halves(kCount);
      std::uint16_t bits = 0;
      const TypedPointer single(&bits, type), narrow(halves.data(), type);
      Index wrong = 0;
      for (const unsigned low : {0x0000, 0x1000, 0x2001, 0x3000, 0x7FFF, 0x8000, 0xE000}) {
        for (unsigned i = 0; i < kCount; ++i) floats[i] = std::bit_cast<float>(i << 16 | low);
        copy({1, kCount, {floats.data()}, {narrow}});
        copy({1, kCount, {narrow}, {widened.data()}});
        copy({1, kCount, {floats.data()}, {rounded.data()}, type});
        for (Index i = 0; i < kCount; ++i) {
          single.set(0, floats[i]);
          if (halves[i] != bits || !is_same(widened[i], single[0]) ||
              !is_same(rounded[i], single[0]))
            ++wrong;
        }
      }
      BOOST_TEST(wrong == 0);
    }
  }
}

// The shapes have several tiles along the rows, the columns and the depth, and several matrices.
BOOST_AUTO_TEST_CASE(a_product_of_mixed_types_matches_plain_loops_on_rounded_factors) {
  std::mt19937 random(1);
  const std::array<std::array<Index, 4>, 5> shapes{
      {{1, 1100, 7, 9}, {1, 3, 700, 11}, {1, 5, 19, 600}, {3, 21, 35, 17}, {1, 70, 65, 23}}};
  const auto device = make_cpu_device(2, InstructionSet::Baseline);
  for (const auto& [batch, rows, columns, depth] : shapes) {
    for (int form = 0; form < 32; ++form) {
      BOOST_TEST_INFO(
          fmt::format("{} of {} x {} x {}, form {}", batch, rows, columns, depth, form));
      const auto has = [&](int bit) { return (form >> bit & 1) == 1; };
      check_widened_product({.rows = rows,
                             .columns = columns,
                             .depth = depth,
                             .left_transposed = has(0),
                             .right_transposed = has(1),
                             .precision = random() % 2 == 0 ? Precision::Bf16 : Precision::Fp16,
                             .batch = batch,
                             .wide = {has(2), has(3), has(4)},
                             .accumulates = has(4) && random() % 2 == 0},
                            *device, random);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_product_of_mixed_types_packs_constant_weights_in_16_bits) {
  std::mt19937 random(4);
  const auto device = make_cpu_device(2, InstructionSet::Baseline);
  for (int form = 0; form < 16; ++form) {
    BOOST_TEST_CONTEXT("form " << form) {
      const auto has = [&](int bit) { return (form >> bit & 1) == 1; };
      PackedWeights packed(*device);
      check_widened_product({.rows = 53,
                             .columns = 48,
                             .depth = 41,
                             .right_transposed = has(0),
                             .precision = random() % 2 == 0 ? Precision::Bf16 : Precision::Fp16,
                             .packed = &packed,
                             .wide = {has(1), has(2), has(3)}},
                            *device, random);
      BOOST_TEST(packed.bytes() == 2 * 48 * 41);
    }
  }
}

// The weights are expendable, so all but the first product find only their packed copy.
BOOST_AUTO_TEST_CASE(a_row_times_packed_16_bit_weights_is_the_same_in_any_batch) {
  constexpr Index kRows = 50, kColumns = 203, kDepth = 37;
  std::mt19937 random(5);
  for (int form = 0; form < 4; ++form) {
    const DataType type = form < 2 ? DataType::BFloat16 : DataType::Float16;
    const RoundedArray left(kRows * kDepth, type, true, random), bias(kColumns, type, true, random);
    const RoundedArray weights(kDepth * kColumns, type, false, random);
    const RoundedArray addend(kRows * kColumns, type, true, random);
    const float* const x = left.pointer().floats();
    MatrixProduct product{.rows = kRows,
                          .columns = kColumns,
                          .depth = kDepth,
                          .left = left.pointer().address,
                          .right_transposed = form % 2 == 0,
                          .precision = Precision::Fp32,
                          .epilogue = {bias.pointer().floats(), addend.pointer()},
                          .narrow_right = type};
    std::vector<double> expected = plain_product(product, {x, x + kRows * kDepth}, weights.rounded);
    for (Index i = 0; i < kRows * kColumns; ++i)
      expected[i] += double{bias.pointer()[i % kColumns]} + addend.pointer()[i];

    for (const InstructionSet instructions : supported_instruction_sets()) {
      const auto device = make_cpu_device(3, instructions);
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): packing may free its pages.
      const RoundedArray original = weights;
      PackedWeights packed(*device);
      product.right = original.pointer().address;
      product.packed = &packed;
      packed.mark_expendable(product.right, 2 * kDepth * kColumns);
      const auto first_rows = [&](Index rows) {
        RoundedArray result = addend;
        result.fill_with_nans();
        product.rows = rows;
        product.result = result.pointer().address;
        run_in_new_workspace(*device->plan(product), *device);
        return result;
      };
      const RoundedArray all = first_rows(kRows);
      BOOST_TEST(all.count_far_from(expected, false) == 0);
      BOOST_TEST(packed.bytes() < kDepth * kColumns);
      for (const Index rows : {1, 2, 3, 4, 7, 16}) {
        const RoundedArray some = first_rows(rows);
        const float* const result = some.pointer().floats();
        BOOST_TEST(std::equal(result, result + rows * kColumns, all.pointer().floats()));
        BOOST_TEST(std::isnan(result[rows * kColumns]));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(attention_in_16_bits_is_that_of_the_widened_arrays) {
  constexpr Index kBatch = 2, kHeads = 3, kQueries = 21, kKeys = 37, kHeadSize = 20;
  std::mt19937 random(2);
  const auto device = make_cpu_device(2);
  std::vector<RoundedArray> arrays;  // In the order of AttentionArrays, without the log sums.
  for (const Index tokens : {kQueries, kKeys, kKeys, kQueries, kQueries, kQueries, kKeys, kKeys})
    arrays.emplace_back(kBatch * tokens * kHeads * kHeadSize, DataType::BFloat16, false, random);
  std::vector<float> log_sums(kBatch * kHeads * kQueries);
  const auto run = [&](bool is_backward, Precision precision) {
    const auto at = [&](int i) {
      return precision == Precision::Fp32 ? arrays[i].rounded.data() : arrays[i].pointer().address;
    };
    const AttentionProblem problem{.batch = kBatch,
                                   .heads = kHeads,
                                   .queries = kQueries,
                                   .keys = kKeys,
                                   .head_size = kHeadSize,
                                   .precision = precision,
                                   .backward = is_backward};
    BOOST_TEST_REQUIRE(device->supports_attention(problem));
    run_in_new_workspace(
        *device->plan_attention(
            problem, {at(0), at(1), at(2), at(3), log_sums.data(), at(4), at(5), at(6), at(7)}),
        *device);
  };
  run(false, Precision::Fp32);
  const std::vector<float> expected_log_sums =
      std::exchange(log_sums, std::vector<float>(log_sums.size()));
  run(false, Precision::Bf16);
  BOOST_TEST(log_sums == expected_log_sums);
  BOOST_TEST(arrays[3].count_far_from(arrays[3].rounded) == 0);

  for (Index i = 0; float& output : arrays[3].rounded) output = arrays[3].pointer()[i++];
  run(true, Precision::Fp32);
  run(true, Precision::Bf16);
  for (const int gradient : {5, 6, 7})
    BOOST_TEST(arrays[gradient].count_far_from(arrays[gradient].rounded) == 0);
}

BOOST_AUTO_TEST_CASE(attention_in_16_bits_reads_and_writes_packed_arrays) {
  constexpr Index kTokens = 19, kHeads = 2, kHeadSize = 16, kFeatures = kHeads * kHeadSize;
  std::mt19937 random(3);
  const auto device = make_cpu_device(2);
  const auto array = [&](Index width) {
    return RoundedArray(kTokens * width, DataType::Float16, false, random);
  };
  RoundedArray inputs = array(3 * kFeatures), gradients = array(3 * kFeatures);
  RoundedArray output = array(kFeatures), output_gradient = array(kFeatures);
  std::vector<float> log_sums(kHeads * kTokens);
  const auto run = [&](bool is_backward) {
    for (const Precision precision : {Precision::Fp32, Precision::Fp16}) {
      const auto at = [&](RoundedArray& whole, Index part) {
        const TypedPointer start =
            precision == Precision::Fp32 ? whole.rounded.data() : whole.pointer();
        return (start + part * kFeatures).address;
      };
      const AttentionProblem problem{.batch = 1,
                                     .heads = kHeads,
                                     .queries = kTokens,
                                     .keys = kTokens,
                                     .head_size = kHeadSize,
                                     .causal = true,
                                     .precision = precision,
                                     .backward = is_backward,
                                     .packed = true};
      const AttentionArrays arrays{at(inputs, 0),    at(inputs, 1),    at(inputs, 2),
                                   at(output, 0),    log_sums.data(),  at(output_gradient, 0),
                                   at(gradients, 0), at(gradients, 1), at(gradients, 2)};
      run_in_new_workspace(*device->plan_attention(problem, arrays), *device);
    }
  };
  run(false);
  BOOST_TEST(output.count_far_from(output.rounded) == 0);
  for (Index i = 0; float& value : output.rounded) value = output.pointer()[i++];
  run(true);
  BOOST_TEST(gradients.count_far_from(gradients.rounded) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
