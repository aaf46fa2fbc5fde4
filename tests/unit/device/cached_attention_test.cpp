// Attention over a key-value cache, in several steps through a cache that starts as NaNs.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "device/cpu/cpu_device.h"
#include "support/device_arrays.h"
#include "support/devices.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

struct HeadLayout {
  Index heads;
  Index groups;
  Index size;
  Index window = 0;
  DataType cache = DataType::Float32;
  DataType tokens = DataType::Float32;  // The type of the queries, keys, values and outputs.
  bool wide_queries = false;            // Whether the queries are stored in FP32 all the same.
};

// Whole texts, with a row for each token. Their numbers are exact in the types that store them.
struct CachedText {
  Index length;
  Index first_row;
  std::vector<float> queries, keys, values;
};

// For each step, how many tokens of each text it takes.
using ChunkPlan = std::vector<std::vector<Index>>;
using TextOutputs = std::vector<std::vector<float>>;

// The texts lie in the cache in reverse order, and one after another.
std::vector<CachedText> random_texts(const HeadLayout& layout, const ChunkPlan& plan) {
  std::mt19937 random(1);
  const auto numbers = [&](Index count, DataType type) {
    std::vector<float> result(count);
    float bits = 0;
    const TypedPointer stored(&bits, type);
    for (float& number : result) {
      stored.set(0, static_cast<float>(random()) * 0x1p-30F - 2);
      number = stored[0];
    }
    return result;
  };
  std::vector<CachedText> texts(plan[0].size());
  for (Index i = std::ssize(texts), row = kCacheBlock; i-- > 0;) {
    Index length = 0;
    for (const std::vector<Index>& step : plan) length += step[i];
    texts[i] = {length, row, numbers(length * layout.heads * layout.size, layout.tokens),
                numbers(length * layout.groups * layout.size, layout.cache),
                numbers(length * layout.groups * layout.size, layout.cache)};
    row += round_up(length, kCacheBlock);
  }
  return texts;
}

std::vector<float> attention_in_doubles(const HeadLayout& layout, const CachedText& text) {
  const Index size = layout.size;
  std::vector<float> outputs;
  for (Index token = 0; token < text.length; ++token) {
    const Index first = layout.window == 0 ? 0 : std::max<Index>(token + 1 - layout.window, 0);
    for (Index head = 0; head < layout.heads; ++head) {
      const float* const query = &text.queries[(token * layout.heads + head) * size];
      std::vector<double> memory(size);
      double* const sums = memory.data();
      double total = 0;
      for (Index seen = first; seen <= token; ++seen) {
        const Index start = (seen * layout.groups + head / (layout.heads / layout.groups)) * size;
        const float *const key = &text.keys[start], *const value = &text.values[start];
        double score = 0;
        for (Index i = 0; i < size; ++i) score += double{query[i]} * key[i];
        const double weight = std::exp(score / std::sqrt(size));
        total += weight;
        for (Index i = 0; i < size; ++i) sums[i] += weight * value[i];
      }
      for (Index i = 0; i < size; ++i) outputs.push_back(static_cast<float>(sums[i] / total));
    }
  }
  return outputs;
}

// Runs all steps with one routine. Each has a token of padding or more, after the texts.
TextOutputs attend_in_steps(Device& device, const HeadLayout& layout,
                            const std::vector<CachedText>& texts, const ChunkPlan& plan) {
  const auto stream = device.make_stream(Priority::Normal);
  std::vector<Buffer> buffers;
  const auto nans = [&](Index count, DataType type) {
    const std::vector<unsigned char> bytes(count * size_of(type), 0xFF);
    void* const array =
        buffers.emplace_back(device.allocate(std::ssize(bytes), Memory::Device)).get();
    stream->copy(array, bytes.data(), std::ssize(bytes));
    stream->synchronize();
    return TypedPointer(array, type);
  };
  const auto upload = [&](TypedPointer array, std::vector<float> numbers) {
    const TypedPointer stored(numbers.data(), array.type);
    for (Index i = 0; i < std::ssize(numbers); ++i) stored.set(i, numbers[i]);
    stream->copy(array.address, numbers.data(), std::ssize(numbers) * size_of(array.type));
    stream->synchronize();
  };

  Index tokens = 0;
  for (const std::vector<Index>& step : plan)
    tokens = std::max(tokens, std::reduce(step.begin(), step.end()) + 1);
  const Index wide = layout.heads * layout.size, narrow = layout.groups * layout.size;
  const Index capacity = texts[0].first_row + round_up(texts[0].length, kCacheBlock);
  const DataType query_type = layout.wide_queries ? DataType::Float32 : layout.tokens;
  const CachedAttention problem{.tokens = tokens,
                                .heads = layout.heads,
                                .groups = layout.groups,
                                .head_size = layout.size,
                                .window = layout.window,
                                .capacity = capacity,
                                .query = nans(tokens * wide, query_type),
                                .key = nans(tokens * narrow, layout.tokens),
                                .value = nans(tokens * narrow, layout.tokens),
                                .output = nans(tokens * wide, layout.tokens),
                                .cache = nans(2 * capacity * narrow, layout.cache),
                                .positions = nans(tokens, DataType::Float32).floats(),
                                .rows = nans(tokens, DataType::Float32).floats()};
  const auto routine = device.plan_cached_attention(problem);
  void* const workspace = nans(routine->workspace_bytes() / 4 + 1, DataType::Float32).address;

  TextOutputs outputs(texts.size());
  for (const std::vector<Index>& step : plan) {
    std::vector<float> queries, keys, values, positions, rows;
    for (std::size_t i = 0; i < texts.size(); ++i) {
      const Index done = std::ssize(outputs[i]) / wide;
      std::copy_n(texts[i].queries.begin() + done * wide, step[i] * wide, back_inserter(queries));
      std::copy_n(texts[i].keys.begin() + done * narrow, step[i] * narrow, back_inserter(keys));
      std::copy_n(texts[i].values.begin() + done * narrow, step[i] * narrow, back_inserter(values));
      for (Index position = done; position < done + step[i]; ++position) {
        positions.push_back(static_cast<float>(position));
        rows.push_back(static_cast<float>(texts[i].first_row + position));
      }
    }
    positions.resize(tokens, 0);
    rows.resize(tokens, -1);
    upload(problem.query, queries);
    upload(problem.key, keys);
    upload(problem.value, values);
    upload(problem.positions, positions);
    upload(problem.rows, rows);
    routine->enqueue(*stream, workspace);
    const Index element_bytes = size_of(layout.tokens);
    const auto bytes =
        download_bytes(*stream, problem.output.address, tokens * wide * element_bytes);
    Index next = 0;
    for (std::size_t i = 0; i < texts.size(); ++i) {
      for (const Index end = next + step[i] * wide; next < end; ++next)
        outputs[i].push_back(static_cast<float>(number_at(bytes.data(), layout.tokens, next)));
    }
    BOOST_TEST(std::count(bytes.begin() + next * element_bytes, bytes.end(), std::byte{0}) ==
               (tokens * wide - next) * element_bytes);
  }
  return outputs;
}

// On the CPU, it checks every instruction set.
void check_cached_attention(const std::string& device, const HeadLayout& layout,
                            const ChunkPlan& plan) {
  std::vector<std::unique_ptr<Device>> others;
  if (device == "cpu") {
    for (const InstructionSet instructions : supported_instruction_sets())
      others.push_back(make_cpu_device(1, instructions));
  }
  const std::vector<CachedText> texts = random_texts(layout, plan);
  TextOutputs expected;
  for (const CachedText& text : texts) expected.push_back(attention_in_doubles(layout, text));
  const double rounding = !is_half(layout.tokens)               ? 0
                          : layout.tokens == DataType::BFloat16 ? 0x1p-8
                                                                : 0x1p-11;
  const auto check = [&](Device& tested) {
    const TextOutputs outputs = attend_in_steps(tested, layout, texts, plan);
    for (std::size_t i = 0; i < texts.size(); ++i) {
      expect_close(outputs[i], expected[i], 1e-5 + rounding,
                   fmt::format("text {}, with {} heads of {} in {} groups, window {}, on {}", i,
                               layout.heads, layout.size, layout.groups, layout.window,
                               tested.description()));
    }
  };
  check(*make_context(device).device);
  for (const auto& other : others) check(*other);
}

// Prompts in chunks beside single tokens, then single tokens alone, and a step of padding.
const ChunkPlan kShortSteps{{21, 1, 0}, {1, 15, 2}, {11, 0, 1}, {1, 0, 1}, {0, 0, 0}, {1, 0, 0}};
// The first text decodes across position 128, and the second has a chunk across it.
const ChunkPlan kLongSteps{{126, 1}, {1, 100}, {1, 50}, {1, 1}, {1, 0}, {140, 1}, {1, 1}};

}  // namespace

BOOST_AUTO_TEST_SUITE(cached_attention)

BOOST_DATA_TEST_CASE(heads_of_any_size_match_attention_in_doubles, available_devices(), device) {
  for (const HeadLayout& layout : std::vector<HeadLayout>{
           {2, 2, 2}, {4, 2, 6}, {5, 1, 20}, {6, 2, 64}, {1, 1, 120}, {50, 1, 4}})
    check_cached_attention(device, layout, kShortSteps);
}

BOOST_DATA_TEST_CASE(long_texts_match_with_and_without_a_window, available_devices(), device) {
  for (const Index window : {0, 1, 19, 130})
    check_cached_attention(device, {2, 1, 8, window}, kLongSteps);
}

BOOST_DATA_TEST_CASE(many_texts_decode_in_one_step, available_devices(), device) {
  ChunkPlan plan(3, std::vector<Index>(35, 1));
  for (Index text = 0; text < 35; ++text) plan[0][text] = text % 5;
  check_cached_attention(device, {6, 3, 8}, plan);
}

BOOST_DATA_TEST_CASE(the_cache_and_the_tokens_may_have_16_bits, available_devices(), device) {
  for (const DataType type : {DataType::BFloat16, DataType::Float16}) {
    check_cached_attention(device, {4, 2, 20, 0, type}, kShortSteps);
    check_cached_attention(device, {3, 1, 32, 7, type, type}, kShortSteps);
  }
}

BOOST_AUTO_TEST_CASE(heads_that_suit_tensor_cores_match, *boost::unit_test::precondition(has_gpu)) {
  using enum DataType;
  check_cached_attention("gpu", {6, 2, 64, 0, BFloat16, BFloat16, true}, kShortSteps);
  check_cached_attention("gpu", {18, 1, 64, 5, Float16, Float16}, kShortSteps);
  check_cached_attention("gpu", {1, 1, 128, 0, Float16, Float16, true}, kLongSteps);
  check_cached_attention("gpu", {2, 1, 128, 70, BFloat16, BFloat16}, kLongSteps);
}

BOOST_AUTO_TEST_CASE(a_gpu_takes_heads_of_up_to_256, *boost::unit_test::precondition(has_gpu)) {
  check_cached_attention("gpu", {1, 1, 256}, kShortSteps);
  expect_error([] { check_cached_attention("gpu", {1, 1, 257}, kShortSteps); }, {"256", "257"});
}

BOOST_AUTO_TEST_CASE(the_cpu_gives_the_same_bits_for_any_batch_chunks_and_threads) {
  ChunkPlan one_by_one(271, {1, 0});
  one_by_one.insert(one_by_one.end(), 154, {0, 1});
  for (const Index window : {0, 70}) {
    const HeadLayout layout{4, 2, 13, window};
    const std::vector<CachedText> texts = random_texts(layout, kLongSteps);
    const auto outputs = [&](int threads, const ChunkPlan& plan) {
      return attend_in_steps(*make_cpu_device(threads), layout, texts, plan);
    };
    const TextOutputs expected = outputs(1, one_by_one);
    BOOST_TEST((outputs(3, kLongSteps) == expected));
    BOOST_TEST((outputs(2, {{271, 154}}) == expected));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace lockstep::test
