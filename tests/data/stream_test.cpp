#include <numeric>
#include <regex>
#include <set>

#include "data/sample_stream.h"
#include "data/transform.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

std::vector<Index> epoch_of(const SampleOrder& order, Index epoch) {
  std::vector<Index> samples(order.size);
  for (Index i = 0; i < order.size; ++i) samples[i] = order.sample_at(epoch * order.size + i);
  return samples;
}

const std::vector<std::string> kGoldenReads{"float_lmdb",     "gray_resized_lmdb", "hdf5",
                                            "mean_file_crop", "mean_values",       "raw_lmdb"};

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

BOOST_AUTO_TEST_CASE(training_takes_every_crop_both_ways_round) {
  proto::TransformationParameter config;
  config.set_crop_size(2);
  config.set_mirror(true);
  const std::vector<float> image{1, 2, 3, 4, 5, 6, 7, 8, 9};
  std::set<std::vector<float>> crops;
  for (std::uint64_t i = 0; i < 200; ++i) {
    std::vector<float> crop(4);
    Transform(config, true).apply(image.data(), {1, 3, 3}, RandomKey{i}, crop.data());
    crops.insert(crop);
  }
  const std::set<std::vector<float>> expected{{1, 2, 4, 5}, {2, 1, 5, 4}, {2, 3, 5, 6},
                                              {3, 2, 6, 5}, {4, 5, 7, 8}, {5, 4, 8, 7},
                                              {5, 6, 8, 9}, {6, 5, 9, 8}};
  BOOST_TEST((crops == expected));
}

BOOST_DATA_TEST_CASE(batches_are_those_of_caffe,
                     boost::unit_test::data::make(available_devices()) * kGoldenReads, device,
                     name) {
  const WorkingDirectory in_case(data_folder() / "golden/files/read" / name);
  // The raw database holds the same pixels as the one of PNG files.
  const std::string net =
      std::regex_replace(read_text("net.prototxt"), std::regex("png_lmdb"), "raw_lmdb");
  TestNet test(parse_net(net, proto::TEST), make_rank(device));
  const auto program = test.net.compile({});
  std::map<std::string, std::vector<float>> delivered;
  for (Index batch = 0; batch < read_npy("out.data.npy").shape[0]; ++batch) {
    test.net.run(*program);
    for (const Output& output : program->outputs(test.net.read_report())) {
      std::ranges::copy(output.value.values, std::back_inserter(delivered[output.name]));
    }
  }
  expect_close(delivered["data"], read_npy("out.data.npy").values, 0);
  expect_close(delivered["label"], read_npy("out.label.npy").values, 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
