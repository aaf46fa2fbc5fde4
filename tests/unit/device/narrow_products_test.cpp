// FP32 and TF32 products whose right factor is stored in 16 bits, against sums in doubles.
#include <fmt/format.h>

#include <deque>

#include "support/device_arrays.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/rounded_array.h"

namespace lockstep::test {
namespace {

class ProductCheck {
 public:
  explicit ProductCheck(const std::string& device) : context_(make_context(device)) {}

  // Runs the product in two workspaces, with an epilogue unless it accumulates. Returns the largest
  // error, as a share of the sum of its terms' sizes.
  double error_of(MatrixProduct product) {
    const Index rows = product.rows, columns = product.columns, depth = product.depth;
    const Index count = product.batch * rows * columns;
    const Array left = array(product.batch * rows * depth);
    const Array right = array(product.batch * depth * columns, product.narrow_right);
    const Array bias = array(columns), addend = array(count), result = array(count);
    product.left = left.on_device.address;
    product.right = right.on_device.address;
    product.result = result.on_device.address;
    if (!product.accumulates)
      product.epilogue = {bias.on_device.floats(), addend.on_device, true, kCeiling};
    const auto routine = context_.device->plan(product);
    for (int run = 0; run < 2; ++run) {
      stream_->copy(product.result, result.numbers.address, count * size_of(DataType::Float32));
      routine->enqueue(*stream_, allocate(routine->workspace_bytes()));
    }
    const auto actual =
        download_bytes(*stream_, product.result, count * size_of(DataType::Float32));

    double worst = 0;
    for (Index i = 0; i < count; ++i) {
      const Index matrix = i / (rows * columns), row = i / columns % rows, column = i % columns;
      double sum = product.accumulates ? result.numbers[i]
                                       : double{bias.numbers[column]} + addend.numbers[i];
      double sizes = 1;
      for (Index k = 0; k < depth; ++k) {
        const Index in_left = product.left_transposed ? k * rows + row : row * depth + k;
        const Index in_right = product.right_transposed ? column * depth + k : k * columns + column;
        const double term = double{left.numbers[matrix * rows * depth + in_left]} *
                            right.numbers[matrix * depth * columns + in_right];
        sum += term;
        sizes += std::abs(term);
      }
      if (!product.accumulates) sum = std::clamp<double>(sum, 0, kCeiling);
      const double error = std::abs(number_at(actual.data(), DataType::Float32, i) - sum) / sizes;
      if (std::isnan(error)) return INFINITY;
      worst = std::max(worst, error);
    }
    return worst;
  }

 private:
  static constexpr float kCeiling = 6;

  struct Array {
    TypedPointer numbers;
    TypedPointer on_device;
  };

  void* allocate(Index bytes) {
    return buffers_.emplace_back(context_.device->allocate(bytes, Memory::Device)).get();
  }

  Array array(Index count, std::optional<DataType> half = std::nullopt) {
    const TypedPointer numbers =
        arrays_.emplace_back(count, half.value_or(DataType::BFloat16), !half, random_).pointer();
    const Index bytes = count * size_of(numbers.type);
    const TypedPointer on_device(allocate(bytes), numbers.type);
    stream_->copy(on_device.address, numbers.address, bytes);
    return {numbers, on_device};
  }

  Context context_;
  std::unique_ptr<Stream> stream_ = context_.device->make_stream(Priority::Normal);
  std::deque<RoundedArray> arrays_;
  std::vector<Buffer> buffers_;
  std::mt19937 random_{1};
};

constexpr double kFp32Error = 0x1p-21;

}  // namespace

BOOST_AUTO_TEST_SUITE(narrow_products)

BOOST_DATA_TEST_CASE(any_size_and_order_has_the_precision_of_fp32, available_devices(), device) {
  ProductCheck check(device);
  const std::array<std::array<Index, 3>, 7> shapes{{{1, 40, 24},
                                                    {3, 16, 2104},
                                                    {4, 43, 64},
                                                    {2, 24, 301},
                                                    {1, 1, 1},
                                                    {7, 72, 16},
                                                    {18, 261, 9}}};
  for (const auto& [rows, columns, depth] : shapes) {
    for (const DataType half : {DataType::BFloat16, DataType::Float16}) {
      for (const bool transposed : {false, true}) {
        BOOST_TEST_INFO(fmt::format("{} x {} x {}, type {}, transposed {}", rows, columns, depth,
                                    static_cast<int>(half), transposed));
        BOOST_TEST(check.error_of({.rows = rows,
                                   .columns = columns,
                                   .depth = depth,
                                   .right_transposed = transposed,
                                   .precision = Precision::Fp32,
                                   .narrow_right = half}) < kFp32Error);
      }
    }
  }
}

BOOST_DATA_TEST_CASE(tf32_is_at_least_as_precise_as_its_ten_bits, available_devices(), device) {
  BOOST_TEST(ProductCheck(device).error_of({.rows = 9,
                                            .columns = 48,
                                            .depth = 8,
                                            .right_transposed = true,
                                            .precision = Precision::Tf32,
                                            .narrow_right = DataType::BFloat16}) < 0x1p-11);
}

BOOST_DATA_TEST_CASE(a_product_may_be_a_batch_accumulate_or_transpose_its_left_factor,
                     available_devices(), device) {
  ProductCheck check(device);
  for (int form = 0; form < 16; ++form) {
    const auto has = [&](int bit) { return (form >> bit & 1) == 1; };
    BOOST_TEST_INFO("form " << form);
    BOOST_TEST(check.error_of({.rows = 6,
                               .columns = 16,
                               .depth = 24,
                               .left_transposed = has(0),
                               .right_transposed = has(1),
                               .precision = Precision::Fp32,
                               .batch = has(2) ? 3 : 1,
                               .accumulates = has(3),
                               .narrow_right = DataType::BFloat16}) < kFp32Error);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
