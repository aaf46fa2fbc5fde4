#include <random>

#include "core/error.h"
#include "core/layout.h"
#include "core/random.h"
#include "core/text.h"
#include "support/expect.h"

namespace lockstep::test {
BOOST_AUTO_TEST_SUITE(core)

// The known answers that are published with the generator.
BOOST_AUTO_TEST_CASE(philox_gives_the_published_words) {
  BOOST_TEST(
      (RandomKey{0}.words(0, 0) == RandomWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  BOOST_TEST((RandomKey{0x299f31d0a4093822}.words(0x0370734413198a2e, 0x85a308d3243f6a88) ==
              RandomWords{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

BOOST_AUTO_TEST_CASE(a_divisor_divides_every_index_exactly) {
  std::mt19937_64 random(1);
  int wrong = 0;
  for (int trial = 0; trial < 100000; ++trial) {
    const auto divisor = static_cast<Index>(random() >> (2 + random() % 62)) + 1;
    const auto index = static_cast<Index>(random() >> (1 + random() % 63));
    for (const Index x : {index, index - index % divisor, divisor - 1}) {
      wrong += Divisor(divisor).divide(x) != x / divisor ? 1 : 0;
    }
  }
  BOOST_TEST(wrong == 0);
}

BOOST_AUTO_TEST_CASE(parts_are_consecutive_and_the_longer_come_first) {
  std::vector<Index> bounds;
  for (int i = 0; i < 3; ++i)
    bounds.insert(bounds.end(), {Part(13, i, 3).first, Part(13, i, 3).end});
  BOOST_TEST(bounds == (std::vector<Index>{0, 5, 5, 9, 9, 13}));
}

BOOST_AUTO_TEST_CASE(channels_last_interleaves_the_channels) {
  const Tensor planes({1, 2, 3}, {1, 2, 3, 4, 5, 6});
  const std::vector<float> interleaved{1, 4, 2, 5, 3, 6};
  BOOST_TEST(to_layout(planes, Layout::ChannelsLast) == interleaved);
  BOOST_TEST(from_layout(interleaved, planes.shape, Layout::ChannelsLast).values == planes.values);
}

BOOST_AUTO_TEST_CASE(impossible_shapes_are_refused) {
  expect_error([] { Shape({1000000, 1000000}); }, {"1000000x1000000", "limit"});
  expect_error([] { Shape({0, Index{1} << 62, Index{1} << 62}); }, {"limit"});
  expect_error([] { Shape({2, -1}); }, {"negative"});
  expect_error([] { Shape({2, 3})[-3]; }, {"2x3", "no axis -3"});
}

BOOST_AUTO_TEST_CASE(a_near_name_is_suggested) {
  BOOST_TEST(suggestion("relu", {"ReLU", "Scale"}) == " Did you mean \"ReLU\"?");
  BOOST_TEST(suggestion("cosine", {"step", "fixed"}) == " Choose from: fixed, step.");
}

BOOST_AUTO_TEST_CASE(blanks_around_a_comma_belong_to_no_part) {
  BOOST_TEST(comma_list(" a b , c\t,d\r") == (std::vector<std::string>{"a b", "c", "d"}));
  BOOST_TEST(comma_list(" ").empty());
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
