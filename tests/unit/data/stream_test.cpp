#include <map>
#include <set>

#include "data/sample_stream.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

std::vector<Index> epoch_of(const SampleOrder& order, Index epoch) {
  std::vector<Index> samples(order.size);
  for (Index i = 0; i < order.size; ++i) samples[i] = order.sample_at(epoch * order.size + i);
  return samples;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(data)

BOOST_DATA_TEST_CASE(each_epoch_is_a_new_permutation, (std::vector{1, 2, 17, 64, 65, 1000}), size) {
  const SampleOrder order{size, RandomKey{7}};
  std::set<std::vector<Index>> epochs;
  for (int epoch = 0; epoch < 3; ++epoch) {
    std::vector<Index> samples = epoch_of(order, epoch);
    epochs.insert(samples);
    std::ranges::sort(samples);
    BOOST_TEST(samples == epoch_of({size, std::nullopt}, epoch));
  }
  if (size > 2) BOOST_TEST(epochs.size() == 3U);
}

BOOST_AUTO_TEST_CASE(shuffling_favours_no_order) {
  std::map<std::vector<Index>, int> counts;
  for (int epoch = 0; epoch < 6000; ++epoch) ++counts[epoch_of({3, RandomKey{1}}, epoch)];
  BOOST_TEST(counts.size() == 6U);
  for (const auto& [order, count] : counts) BOOST_TEST(std::abs(count - 1000) < 120);
}

BOOST_AUTO_TEST_CASE(a_quota_is_met_in_every_stretch_and_each_group_is_covered) {
  const SampleOrder order{10, RandomKey{1}, Quota{7, 0.7F}};
  for (const Index epoch : {Index{0}, Index{1}, Index{1} << 50}) {
    std::vector<Index> samples = epoch_of(order, epoch);
    std::ranges::sort(samples);
    BOOST_TEST(samples == epoch_of({10}, 0));
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
