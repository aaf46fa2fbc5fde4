// Seeded random nets of every layer type give the same loss and gradients on any number of ranks.
#include "support/random_nets.h"

#include "ranks/groups.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

// These mix samples or carry state, as docs/layers.md says, or have tests of their own.
const std::set<std::string> kLeftOut{"BatchReindex", "Data",       "HDF5Data", "Input",
                                     "LSTM",         "LSTMUnit",   "RNN",      "ROIPooling",
                                     "ImageData",    "VideoData",  "SegData",  "WindowData",
                                     "MemoryData",   "HDF5Output", "Python",   "TokenData"};

}  // namespace

BOOST_AUTO_TEST_SUITE(random_nets)

BOOST_AUTO_TEST_CASE(they_cover_the_registry) {
  std::set<std::string> types = kLeftOut;
  for (int seed = 0; seed < kRandomNets; ++seed) types.merge(random_net(seed).types);
  BOOST_TEST(std::vector(types.begin(), types.end()) == built_in_types(),
             boost::test_tools::per_element());
}

BOOST_DATA_TEST_CASE(the_rank_count_changes_no_loss_or_gradient, available_devices(), device) {
  double largest = 0;
  for (int seed = 0; seed < kRandomNets; ++seed) {
    const std::string text = random_net(seed).text;
    BOOST_TEST_INFO_SCOPE(text);
    const Tensors alone = loss_and_gradients(text, make_context(device), seed);
    for (const int count : {2, 3}) {
      on_ranks(count, [&](ProcessGroup& ranks) {
        for (const auto& [name, values] :
             loss_and_gradients(text, make_context(device, ranks), seed)) {
          expect_close(values, alone.at(name), 1e-4, name);
          largest = std::max(largest, distance(values.values, alone.at(name).values));
        }
      });
    }
  }
  BOOST_TEST_MESSAGE("largest distance: " << largest);
}

BOOST_AUTO_TEST_CASE(weights_that_follow_the_batch_size_are_refused) {
  const std::string text =
      RandomNet().text +
      "layer { name: 'scale' type: 'Scale' bottom: 'X0' top: 'y' scale_param { axis: 0 } }";
  expect_error([&] { loss_and_gradients(text, make_context("cpu", world()), 0); },
               {"layer \"scale\"", "differs between the ranks"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
