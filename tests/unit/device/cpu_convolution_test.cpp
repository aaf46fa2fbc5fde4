#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <fstream>
#include <map>
#include <random>

#include "core/error.h"
#include "device/cpu/block_epilogue.h"
#include "device/cpu/convolution_blocks.h"
#include "device/cpu/planner.h"
#include "device/cpu/widened_convolution.h"
#include "device/packed_weights.h"
#include "kernels/typed_pointer.h"
#include "support/files.h"
#include "support/rounded_array.h"

namespace lockstep::test {
namespace {

using cpu::Algorithm;

// The input, the weights and the output.
using ConvolutionData = std::array<std::vector<float>, 3>;

constexpr std::array kConvolutionPasses{ConvolutionPass::DataGradient,
                                        ConvolutionPass::WeightGradient, ConvolutionPass::Forward};

struct Sliding {
  Index input;
  Index window;
  Index stride = 1;
  Index pad = 0;
  Index dilation = 1;

  Index output() const { return (input + 2 * pad - (window - 1) * dilation - 1) / stride + 1; }
};

ConvolutionProblem make_convolution(Index batch, Index inputs, Index outputs, Sliding y, Sliding x,
                                    Index groups = 1) {
  return {.pass = ConvolutionPass::Forward,
          .input = {batch, inputs, y.input, x.input},
          .weights = {outputs, inputs / groups, y.window, x.window},
          .output = {batch, outputs, y.output(), x.output()},
          .stride = {y.stride, x.stride},
          .pad = {y.pad, x.pad},
          .dilation = {y.dilation, x.dilation}};
}

// Takes turns among any shape, Winograd's, depthwise and grouped.
ConvolutionProblem random_convolution(int number, std::mt19937& random) {
  const auto between = [&](Index low, Index high) -> Index {
    return low + static_cast<Index>(random() % (high - low + 1));
  };
  const int kind = number % 4;
  const Index window = kind == 1 ? 3 + 2 * between(0, 1) : 3;
  const Index stride = kind == 2 ? between(1, 2) : 1;
  const auto axis = [&] {
    Sliding sliding{0, window, stride, between(0, 3)};
    if (kind % 3 == 0)
      sliding = {0, between(1, 4), between(1, 3), between(0, 2), between(2, 4) / 2};
    const Index reach = (sliding.window - 1) * sliding.dilation + 1;
    sliding.input = std::max<Index>(reach - 2 * sliding.pad, 1) + between(0, 8);
    return sliding;
  };
  const Sliding y = axis(), x = axis();
  const Index batch = between(1, 3), inputs = between(1, 36), outputs = between(1, 40);
  if (kind == 2)
    return make_convolution(batch, 2 * inputs + 1, 2 * inputs + 1, y, x, 2 * inputs + 1);
  const Index groups = kind == 3 ? between(1, 2) : 1;
  return make_convolution(batch, inputs * groups, outputs * groups, y, x, groups);
}

ConvolutionData random_data(const ConvolutionProblem& problem, std::mt19937& random) {
  ConvolutionData data;
  for (int i = 0; const Shape& shape : {problem.input, problem.weights, problem.output}) {
    data[i].resize(shape.count());
    for (float& value : data[i++]) value = static_cast<float>(random()) * 0x1p-31F - 1;
  }
  return data;
}

// Each array as the pass that writes it would, from the other two.
std::array<std::vector<double>, 3> by_plain_loops(const ConvolutionProblem& problem,
                                                  const ConvolutionData& data) {
  std::array<std::vector<double>, 3> sums;
  for (int i = 0; i < 3; ++i) sums[i].resize(data[i].size());
  const Index inputs = problem.input[1], height = problem.input[2], width = problem.input[3];
  const Index outputs = problem.output[1], rows = problem.output[2], columns = problem.output[3];
  const Index depth = problem.weights[1], across = problem.weights[3];
  const Index taps = problem.weights.count(2), group_outputs = outputs / problem.groups();
  const float *x = data[0].data(), *w = data[1].data(), *y = data[2].data();
  double *dx = sums[0].data(), *dw = sums[1].data(), *result = sums[2].data();
  for (Index pixel = 0; pixel < problem.output[0] * rows * columns; ++pixel) {
    for (Index tap = 0; tap < taps; ++tap) {
      const Index i = pixel / columns % rows * problem.stride[0] - problem.pad[0] +
                      tap / across * problem.dilation[0];
      const Index j =
          pixel % columns * problem.stride[1] - problem.pad[1] + tap % across * problem.dilation[1];
      if (i < 0 || i >= height || j < 0 || j >= width) continue;
      for (Index k = 0; k < outputs; ++k) {
        const Index out = pixel * outputs + k;
        Index in = ((pixel / columns / rows * height + i) * width + j) * inputs +
                   k / group_outputs * depth;
        for (Index weight = (k * taps + tap) * depth, end = in + depth; in < end; ++in, ++weight) {
          dx[in] += double{w[weight]} * y[out];
          dw[weight] += double{x[in]} * y[out];
          result[out] += double{x[in]} * w[weight];
        }
      }
    }
  }
  return sums;
}

// Doubles each block and adds 1, which shows a block that is missed, early or seen twice.
class AffineBlocks final : public cpu::BlockEpilogue {
 public:
  AffineBlocks(float* result, Index columns, int shares)
      : result_(result), columns_(columns), shares_(shares) {}

  void finish(int share, Span rows, Span columns) const override {
    if (share < 0 || share >= shares_) return;
    for (Index row = rows.first; row < rows.end; ++row) {
      float* const values = result_ + row * columns_;
      for (Index i = columns.first; i < columns.end; ++i) values[i] = 2 * values[i] + 1;
    }
  }

 private:
  float* result_;
  Index columns_;
  int shares_;
};

// The result and the workspace start out as NaNs. Inference packs, and ends with `AffineBlocks`.
std::vector<float> run_pass(cpu::Planner& planner, ConvolutionProblem problem, Algorithm algorithm,
                            ConvolutionData data, int written, const Epilogue& epilogue = {},
                            bool infers = false) {
  std::memset(data[written].data(), 0xff, data[written].size() * sizeof(float));
  problem.pass = kConvolutionPasses[written];
  const auto device = make_cpu_device(1);
  PackedWeights packed(*device);
  const auto routine = planner.plan(
      problem,
      {data[0].data(), data[1].data(), data[2].data(), epilogue, infers ? &packed : nullptr},
      algorithm, planner.threads());
  const AffineBlocks blocks(data[2].data(), problem.output[1], planner.threads());
  if (infers) dynamic_cast<cpu::BlockProducer&>(*routine).set_epilogue(blocks);
  const std::string guard(4096, '\xff');
  const Index bytes = routine->workspace_bytes();
  const Buffer workspace = device->allocate(bytes + std::ssize(guard), Memory::Device);
  std::memset(workspace.get(), 0xff, bytes + guard.size());
  const auto stream = device->make_stream(Priority::Normal);
  routine->enqueue(*stream, workspace.get());
  stream->synchronize();
  BOOST_TEST(std::memcmp(elements<char>(workspace) + bytes, guard.data(), guard.size()) == 0);
  return std::move(data[written]);
}

// The largest difference over the root mean square of the expected values. NaN if there is one.
double scaled_error(const std::vector<float>& actual, const std::vector<double>& expected) {
  double largest = 0, squares = 1;
  const float* next = actual.data();
  for (const double value : expected) {
    const double difference = std::abs(*next++ - value);
    if (std::isnan(difference)) return difference;
    if (difference > largest) largest = difference;
    squares += value * value;
  }
  return largest / std::sqrt(squares / static_cast<double>(expected.size()));
}

// Of the forward pass with packed weights and a whole epilogue. The data's output is the addend.
double error_in_inference(cpu::Planner& planner, const ConvolutionProblem& problem,
                          Algorithm algorithm, const ConvolutionData& data,
                          std::vector<double> expected) {
  const Epilogue epilogue{data[1].data(), data[2].data(), true, 6};
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double sum = expected[i] + data[1][i % problem.output[1]] + data[2][i];
    expected[i] = 2 * std::clamp(sum, 0.0, 6.0) + 1;
  }
  return scaled_error(run_pass(planner, problem, algorithm, data, 2, epilogue, true), expected);
}

// Returns how often each algorithm ran.
std::map<Algorithm, int> check_all_ways(const std::vector<ConvolutionProblem>& problems) {
  std::mt19937 random(1);
  std::map<Algorithm, int> runs;
  for (ConvolutionProblem problem : problems) {
    const ConvolutionData data = random_data(problem, random);
    const auto expected = by_plain_loops(problem, data);
    for (const InstructionSet instructions : supported_instruction_sets()) {
      for (const int threads : {1, 2, 3}) {
        cpu::Planner planner(threads, instructions);
        for (const int written : {0, 1, 2}) {
          problem.pass = kConvolutionPasses[written];
          for (const Algorithm algorithm : planner.candidates(problem)) {
            if (algorithm == Algorithm::Library && instructions != InstructionSet::Baseline)
              continue;
            ++runs[algorithm];
            if (written == 2 && algorithm != Algorithm::Library)
              BOOST_TEST(error_in_inference(planner, problem, algorithm, data, expected[2]) < 1e-4);
            const double error = scaled_error(run_pass(planner, problem, algorithm, data, written),
                                              expected[written]);
            BOOST_TEST(error < 2e-5,
                       fmt::format("algorithm {} on {} threads misses array {} of {} * {} by {}",
                                   static_cast<int>(algorithm), threads, written, problem.input,
                                   problem.weights, error));
          }
        }
      }
    }
  }
  return runs;
}

// Runs the library on values of -1, 0 and 1, whose sums are exact in any order. A volume is the
// plane with a third axis of 1.
void check_blocks(const ConvolutionProblem& plane, Precision precision, bool as_volume, int threads,
                  std::mt19937& random) {
  ConvolutionData data = random_data(plane, random);
  for (auto& values : data) {
    for (float& value : values) value = std::round(value * 0.6F);
  }
  const auto expected = by_plain_loops(plane, data);
  const DataType type = storage_of(precision);
  for (auto& values : data) {
    const TypedPointer stored(values.data(), type);
    for (Index i = 0; const float value : std::vector(values)) stored.set(i++, value);
  }
  ConvolutionProblem problem = plane;
  problem.precision = precision;
  if (as_volume) {
    for (Shape* shape : {&problem.input, &problem.weights, &problem.output})
      *shape = shape->joined({1});
    problem.stride.push_back(1);
    problem.pad.push_back(0);
    problem.dilation.push_back(1);
  }
  cpu::Planner planner(threads, InstructionSet::Baseline);
  for (const int written : {0, 1, 2}) {
    std::vector<float> result = run_pass(planner, problem, Algorithm::Library, data, written);
    const TypedPointer actual(result.data(), type);
    Index wrong = 0;
    for (Index i = 0; const double value : expected[written]) wrong += actual[i++] == value ? 0 : 1;
    BOOST_TEST(wrong == 0, fmt::format("{} threads miss {} of array {} of {} * {}", threads, wrong,
                                       written, problem.input, problem.weights));
  }
}

// Runs each pass in 16 bits, in blocks within the limits. Bit i of `wide` makes array i FP32.
void check_widened(ConvolutionProblem problem, unsigned wide, cpu::BlockLimits limits, int threads,
                   std::mt19937& random) {
  const DataType half = storage_of(problem.precision);
  const auto array = [&](int i, const Shape& shape) {
    return RoundedArray(shape.count(), half, (wide >> i & 1) == 1, random);
  };
  const std::array given{array(0, problem.input), array(1, problem.weights),
                         array(2, problem.output)};
  auto expected = by_plain_loops(problem, {given[0].rounded, given[1].rounded, given[2].rounded});
  const Index channels = problem.output[1];
  const RoundedArray bias(channels, half, true, random);
  const bool has_blocks = !given[2].pointer().is_half();
  for (Index i = 0; double& value : expected[2]) {
    value = std::clamp(value + bias.pointer()[i % channels] + given[2].pointer()[i], 0.0, 2.0);
    if (has_blocks) value = 2 * value + 1;
    ++i;
  }

  cpu::Planner planner(threads, supported_instruction_sets().back());
  const auto device = make_cpu_device(1);
  for (const int written : {0, 1, 2}) {
    std::array own = given;
    own[written].fill_with_nans();
    problem.pass = kConvolutionPasses[written];
    ConvolutionArrays arrays{own[0].pointer().address, own[1].pointer().address,
                             own[2].pointer().address};
    arrays.wide = {(wide & 1) != 0, (wide & 2) != 0, (wide & 4) != 0};
    if (written == 2) arrays.epilogue = {bias.pointer().floats(), given[2].pointer(), true, 2};
    const auto routine =
        cpu::plan_widened(problem, arrays, limits, planner, threads, cpu::copy_rows<4>);
    const AffineBlocks blocks(own[2].pointer().floats(), channels, threads);
    if (has_blocks) dynamic_cast<cpu::BlockProducer&>(*routine).set_epilogue(blocks);
    const Buffer first_workspace = run_in_new_workspace(*routine, *device);
    own[written].fill_with_nans();
    run_in_new_workspace(*routine, *device);  // An executor's workspace moves as it grows.
    BOOST_TEST((own[written].fits_16_bits() || (written == 2 && has_blocks)));
    BOOST_TEST(
        own[written].count_far_from(expected[written]) == 0,
        fmt::format("array {} of {} * {}, wide {}", written, problem.input, problem.weights, wide));
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu_convolution)

BOOST_AUTO_TEST_CASE(every_algorithm_matches_plain_loops) {
  std::mt19937 random(7);
  std::vector<ConvolutionProblem> problems;
  for (int i = 0; i < 60; ++i) problems.push_back(random_convolution(i, random));
  problems.push_back(make_convolution(50, 4, 6, {4, 3}, {4, 3}, 2));  // Uneven parts of a batch.
  auto runs = check_all_ways(problems);
  for (const auto algorithm : {Algorithm::Direct, Algorithm::Winograd, Algorithm::Depthwise}) {
    BOOST_TEST(runs[algorithm] > 50);
  }
}

BOOST_AUTO_TEST_CASE(depthwise_and_grouped_windows_of_any_shape_match_plain_loops) {
  std::mt19937 random(8);
  const auto between = [&](Index low, Index high) -> Index {
    return low + static_cast<Index>(random() % (high - low + 1));
  };
  const auto axis = [&](Index most_window, Index most_extra) {
    Sliding sliding{0, between(1, most_window), between(2, 6) / 2, between(0, 5),
                    between(3, 9) / 3};
    const Index reach = (sliding.window - 1) * sliding.dilation + 1;
    sliding.input = std::max<Index>(reach - 2 * sliding.pad, 1) + between(0, most_extra);
    return sliding;
  };
  std::vector<ConvolutionProblem> problems;
  for (const Index group : {1, 1, 1, 1, 2, 4, 6, 8, 16, 24}) {
    for (int i = 0; i < 5; ++i) {
      const Index groups = between(3, 2 + 72 / group), channels = groups * group;
      const Sliding y = axis(group == 1 ? 7 : 3, 4), x = axis(group == 1 ? 16 : 7, 30);
      problems.push_back(make_convolution(between(1, 2), channels, channels, y, x, groups));
    }
  }
  auto runs = check_all_ways(problems);
  BOOST_TEST(runs[Algorithm::Depthwise] ==
             9 * std::ssize(problems) * std::ssize(supported_instruction_sets()));
}

BOOST_AUTO_TEST_CASE(large_problems_are_split_into_blocks) {
  check_all_ways({make_convolution(3, 16, 17, {25, 3, 1, 1}, {30, 3, 1, 1}),
                  make_convolution(1, 3, 8, {9, 7, 2, 3}, {600, 7, 2, 3}),
                  make_convolution(5, 64, 40, {20, 1, 2}, {21, 1, 2}),
                  make_convolution(2, 300, 270, {7, 1}, {5, 1}),
                  make_convolution(1, 256, 260, {2, 3, 1, 1}, {3, 3, 1, 1}),
                  make_convolution(2, 20, 20, {30, 3, 2, 1}, {41, 3, 2, 1}, 20)});
}

BOOST_AUTO_TEST_CASE(a_packed_matrix_product_hands_over_its_blocks) {
  constexpr Index kRows = 150, kDepth = 9, kColumns = 333;
  std::mt19937 random(2);
  const auto problem = make_convolution(kRows, kDepth, kColumns, {1, 1}, {1, 1});
  ConvolutionData data = random_data(problem, random);
  std::vector<double> expected = by_plain_loops(problem, data)[2];
  for (double& value : expected) value = 2 * value + 1;
  const auto device = make_cpu_device(3);
  PackedWeights packed(*device);
  const MatrixProduct product{.rows = kRows,
                              .columns = kColumns,
                              .depth = kDepth,
                              .left = data[0].data(),
                              .right = data[1].data(),
                              .right_transposed = true,
                              .result = data[2].data(),
                              .precision = Precision::Fp32,
                              .packed = &packed};
  const auto routine = device->plan(product);
  const AffineBlocks blocks(data[2].data(), kColumns, 3);
  dynamic_cast<cpu::BlockProducer&>(*routine).set_epilogue(blocks);
  const Buffer workspace = device->allocate(routine->workspace_bytes(), Memory::Device);
  const auto stream = device->make_stream(Priority::Normal);
  routine->enqueue(*stream, workspace.get());
  stream->synchronize();
  BOOST_TEST(scaled_error(data[2], expected) < 2e-5);
}

// The shapes are cut by rows, by channels, by groups, by samples, and by several at once.
BOOST_AUTO_TEST_CASE(the_blocks_of_a_convolution_cover_it) {
  std::mt19937 random(5);
  const std::array problems{make_convolution(1, 8, 8, {13, 3, 1, 1}, {9, 3, 1, 1}),
                            make_convolution(1, 5, 7, {20, 1, 3}, {30, 1}),
                            make_convolution(3, 6, 4, {23, 3, 2, 4, 2}, {14, 2}, 2),
                            make_convolution(1, 70, 90, {2, 3, 1, 1}, {3, 3, 1, 1}),
                            make_convolution(1, 80, 144, {3, 3, 1, 1}, {2, 2}, 2),
                            make_convolution(1, 72, 72, {3, 5, 1, 2}, {5, 5, 1, 2}, 72),
                            make_convolution(7, 32, 32, {6, 3, 2, 1}, {5, 3, 1, 1}, 2)};
  for (ConvolutionProblem problem : problems) {
    for (const int threads : {2, 7}) {
      check_blocks(problem, Precision::Fp32, threads == 2, threads, random);
      if (cpu::onednn_has_bf16()) check_blocks(problem, Precision::Bf16, false, threads, random);
    }
    for (const ConvolutionPass pass : kConvolutionPasses) {
      problem.pass = pass;
      BOOST_TEST(cpu::blocks_of(problem, 2).size() == 2U);
    }
  }
}

// The limits cut the problems by samples, rows, groups and channels.
BOOST_AUTO_TEST_CASE(widened_blocks_match_plain_loops_on_rounded_factors) {
  std::mt19937 random(9);
  for (int i = 0; i < 96; ++i) {
    ConvolutionProblem problem = random_convolution(i, random);
    problem.precision = random() % 2 == 0 ? Precision::Bf16 : Precision::Fp16;
    const Index sample = problem.input.count(1) + problem.output.count(1);
    const auto part_of = [&](Index whole) { return divide_up(whole, 1 + random() % 3); };
    check_widened(problem, i / 4 % 8,
                  {2 * sample, part_of(sample), part_of(problem.weights.count())}, 1 + i % 3,
                  random);
  }
}

BOOST_AUTO_TEST_CASE(neither_the_batch_nor_the_threads_change_how_a_sample_is_widened) {
  for (const Index side : {7, 56, 150}) {
    const auto first_block = [&](Index batch, int threads) {
      const auto problem = make_convolution(batch, 64, 64, {side, 3, 1, 1}, {side, 3, 1, 1});
      return cpu::blocks_within(problem, cpu::widening_limits(problem, threads))[0].problem.output;
    };
    BOOST_TEST((first_block(1, 1) == first_block(64, 32).with(0, 1)));
    BOOST_TEST((first_block(1, 1)[2] < side) == (side == 150));
  }
}

// These have an odd number of outputs, a stride over few inputs, a dilation on wide rows, and rows
// narrower than the stride.
BOOST_AUTO_TEST_CASE(gradients_avoid_the_faulty_kernels_of_onednn) {
  std::mt19937 random(6);
  for (const auto& problem : {make_convolution(1, 11, 11, {10, 1}, {24, 1}),
                              make_convolution(1, 5, 7, {21, 1, 3}, {30, 1}),
                              make_convolution(2, 13, 16, {8, 3, 1, 0, 2}, {41, 3, 1, 0, 2}),
                              make_convolution(2, 8, 7, {9, 2, 1, 0, 2}, {41, 3, 1, 1}),
                              make_convolution(2, 16, 32, {16, 4, 2, 2}, {1, 4, 2, 2})}) {
    check_blocks(problem, Precision::Fp32, false, 1, random);
    if (cpu::onednn_has_bf16()) check_blocks(problem, Precision::Bf16, false, 1, random);
  }
}

BOOST_AUTO_TEST_CASE(a_nan_reaches_the_result) {
  std::mt19937 random(3);
  cpu::Planner planner(2, supported_instruction_sets().back());
  for (const Index groups : {1, 16}) {
    const auto problem = make_convolution(2, 16, 16, {8, 3}, {8, 3}, groups);
    for (const Algorithm algorithm : planner.candidates(problem)) {
      for (const int written : {0, 1, 2}) {
        ConvolutionData data = random_data(problem, random);
        data[(written + 1) % 3].back() = NAN;
        BOOST_TEST(std::isnan(run_pass(planner, problem, algorithm, data, written).back()));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_timed_choice_is_remembered) {
  const Scratch scratch;
  auto problem = make_convolution(8, 32, 32, {16, 3, 1, 1}, {16, 3, 1, 1});
  const auto choose = [&] {
    return cpu::Planner(1, InstructionSet::Baseline, TuningCache("new/tuning")).choose(problem);
  };
  BOOST_TEST((choose() == Algorithm::Winograd));
  BOOST_TEST(!fs::exists("new"));

  problem.tuning = Tuning::Timed;
  choose();
  const std::string log = read_text("new/tuning");
  const std::string key = log.substr(1, log.find('\t') - 1);
  TuningCache("new/tuning").store(key, "direct");
  BOOST_TEST((choose() == Algorithm::Direct));

  problem.deterministic = true;
  BOOST_TEST((choose() == Algorithm::Winograd));
}

BOOST_AUTO_TEST_CASE(a_damaged_or_unwritable_cache_only_forgets) {
  const Scratch scratch;
  TuningCache reader("tuning");
  BOOST_TEST(!reader.find("a").has_value());
  TuningCache("tuning").store("a", "1");
  std::ofstream("tuning", std::ios::app) << "a\t2\t00000000\nb\t";
  TuningCache("tuning").store("c", "3");
  BOOST_TEST(reader.find("a").value_or("") == "1");
  BOOST_TEST(!reader.find("b").has_value());
  BOOST_TEST(reader.find("c").value_or("") == "3");

  for (const char* path : {"tuning/under_a_file", ".", ""}) {
    TuningCache cache(path);
    BOOST_TEST(!cache.find("a").has_value());
    cache.store("a", "4");
    BOOST_TEST(cache.find("a").value_or("") == "4");
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
