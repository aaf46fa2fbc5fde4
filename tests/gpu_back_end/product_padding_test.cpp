// Matrix products whose rows tensor cores cannot take as they are.
#include "device/cuda/product_padding.h"

#include <random>

#include "device/gpu_backend.h"
#include "gpu_back_end/simulated_gpu.h"

namespace lockstep::cuda {
namespace {

struct PaddedProducts : SimulatedGpu {
  // An array of -1, 0 and 1, mostly 0, so that sums are exact in 16 bits too.
  struct Array {
    std::vector<float> values;
    TypedPointer on_gpu;
  };

  Array sparse_array(Index count, DataType type) {
    Array array{std::vector<float>(count)};
    std::vector<std::byte> bytes(count * size_of(type));
    for (Index i = 0; i < count; ++i) {
      const auto draw = random() % 8;
      array.values[i] = draw > 1 ? 0.0F : draw == 0 ? -1.0F : 1.0F;
      TypedPointer(bytes.data(), type).set(i, array.values[i]);
    }
    array.on_gpu = {upload(bytes), type};
    return array;
  }

  // Checks the last row and column of each result, and a sample of the other elements.
  void expect_right(MatrixProduct product, bool has_bias = false) {
    BOOST_REQUIRE(padded(product).has_value());
    const Index rows = product.rows, columns = product.columns, depth = product.depth;
    const Array left = sparse_array(product.batch * rows * depth, storage_of(product.precision));
    const Array right = sparse_array(product.batch * depth * columns, left.on_gpu.type);
    const Array before = sparse_array(product.batch * rows * columns, product.result_type());
    const Array bias = sparse_array(columns, DataType::Float32);
    product.left = left.on_gpu.address;
    product.right = right.on_gpu.address;
    product.result = before.on_gpu.address;
    if (has_bias) product.epilogue.bias = bias.on_gpu.floats();
    const auto routine = device->plan(product);
    routine->enqueue(*own_stream, uninitialised<std::byte>(routine->workspace_bytes()));
    own_stream->synchronize();

    const Index count = std::ssize(before.values);
    auto bytes =
        download(static_cast<std::byte*>(product.result), count * size_of(product.result_type()));
    const TypedPointer result(bytes.data(), product.result_type());
    Index wrong = 0;
    for (Index i = 0; i < count; ++i) {
      const Index matrix = i / (rows * columns), row = i / columns % rows, column = i % columns;
      if (row != rows - 1 && column != columns - 1 && i % 101 != 0) continue;
      float sum =
          (product.accumulates ? before.values[i] : 0) + (has_bias ? bias.values[column] : 0);
      for (Index k = 0; k < depth; ++k) {
        const Index in_left = product.left_transposed ? k * rows + row : row * depth + k;
        const Index in_right = product.right_transposed ? column * depth + k : k * columns + column;
        sum += left.values[matrix * rows * depth + in_left] *
               right.values[matrix * depth * columns + in_right];
      }
      wrong += result[i] == sum ? 0 : 1;
    }
    BOOST_TEST(wrong == 0);
  }

  std::unique_ptr<Device> device = load_gpu_backend().open(gpu.id());
  std::unique_ptr<Stream> own_stream = device->make_stream(Priority::Normal);
  std::mt19937 random{1};
};

}  // namespace

BOOST_AUTO_TEST_SUITE(product_padding)

BOOST_AUTO_TEST_CASE(every_row_of_a_padded_product_has_whole_packs_of_16_bytes) {
  for (const Precision precision : {Precision::Tf32, Precision::Bf16, Precision::Fp16}) {
    for (const int transposed : {0, 1, 2, 3}) {
      const MatrixProduct product{.rows = 4097,
                                  .columns = 50257,
                                  .depth = 770,
                                  .left_transposed = transposed % 2 == 1,
                                  .right_transposed = transposed >= 2,
                                  .precision = precision};
      const std::optional<MatrixProduct> larger = padded(product);
      BOOST_REQUIRE(larger.has_value());
      for (const StoredMatrix& matrix : matrices_of(larger.value_or(product)))
        BOOST_TEST(matrix.columns * size_of(matrix.type) % 16 == 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_product_is_padded_only_where_that_pays) {
  const auto is_padded = [](Index rows, Index columns, Index depth,
                            Precision precision = Precision::Bf16) {
    return padded({.rows = rows, .columns = columns, .depth = depth, .precision = precision})
        .has_value();
  };
  BOOST_TEST(is_padded(1024, 50257, 768));
  BOOST_TEST(!is_padded(1024, 50257, 768, Precision::Fp32));
  BOOST_TEST(!is_padded(1023, 50264, 768));   // Its rows are aligned already.
  BOOST_TEST(!is_padded(16, 50257, 768));     // The copy of the weights would take longer.
  BOOST_TEST(!is_padded(256, 1001, 512));     // So would the launches.
  BOOST_TEST(!is_padded(65536, 50257, 768));  // The copies would take too much memory.
}

BOOST_FIXTURE_TEST_CASE(padding_changes_no_result, PaddedProducts) {
  // Only the factors are padded, so cuBLASLt adds the bias.
  expect_right({.rows = 1100, .columns = 1096, .depth = 251, .precision = Precision::Bf16}, true);
  expect_right({.rows = 561,
                .columns = 565,
                .depth = 570,
                .right_transposed = true,
                .precision = Precision::Fp16,
                .batch = 4},
               true);
  expect_right({.rows = 801,
                .columns = 702,
                .depth = 803,
                .left_transposed = true,
                .precision = Precision::Bf16,
                .wide = {.result = true},
                .accumulates = true});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::cuda
